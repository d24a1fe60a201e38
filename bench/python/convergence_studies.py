"""What the convergence benchmark trains, and how close to f32 each result must be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Formats:
    master: str | None  # None for f32 weights
    moments: str

    @property
    def name(self) -> str:
        weights = f"bf16 {self.master}" if self.master else "f32 weights"
        return f"{weights}, {self.moments} moments"

    @property
    def options(self) -> list[str]:
        return [*(["--master", self.master] if self.master else []), "--moments", self.moments]


F32 = Formats(None, "f32")
EIGHT_BIT = (Formats("split8", "8bit"), Formats("stochastic", "8bit"), Formats(None, "8bit"))
ALL_FORMATS = (F32, Formats("split16", "f32"), Formats("stochastic", "bf16"), *EIGHT_BIT)


@dataclass(frozen=True)
class Metric:
    name: str  # as the example prints it
    tolerance: float
    is_relative: bool

    def difference(self, value: float, reference: float) -> float:
        return value / reference - 1 if self.is_relative else value - reference

    def allows(self, difference: float) -> bool:
        # Rounded, so that binary fractions do not decide a difference of exactly the tolerance.
        return round(abs(difference), 9) <= self.tolerance

    def show(self, difference: float, sign: str = "+") -> str:
        return format(difference, sign + (".2%" if self.is_relative else ".4f"))


ACCURACY = Metric("test accuracy", 0.003, is_relative=False)
HELD_OUT_LOSS = Metric("held-out loss", 0.01, is_relative=True)


@dataclass(frozen=True)
class Study:
    title: str
    command: tuple[str, ...]
    progress_unit: str
    metric: Metric
    formats: tuple[Formats, ...]


STUDIES = (
    Study("Fashion-MNIST with AMSGrad", ("fashion_mnist",), "epoch", ACCURACY, ALL_FORMATS),
    # AMSGrad keeps v in bf16, so only runs without it try an 8-bit v.
    Study(
        "Fashion-MNIST without AMSGrad",
        ("fashion_mnist", "--no-amsgrad"),
        "epoch",
        ACCURACY,
        (F32, *EIGHT_BIT),
    ),
    Study("Language model", ("language_model",), "step", HELD_OUT_LOSS, ALL_FORMATS),
)
