"""What every race is given."""

from dataclasses import dataclass

from devices import Device
from liboptim._native import Library


@dataclass(frozen=True)
class Settings:
    library: Library
    device: Device
    rounds: int
    workload: str
    table_rows: int
    compile: bool
    sample_seconds: float = 0.05  # a shorter step is repeated until a sample lasts this long
