"""The optimizer object of the C API, over plain addresses."""

import ctypes

from liboptim._native import Library

ALL_TENSORS = -1


class Optimizer:
    """AdamW. `config` has fields of optim_config, and `context` those of optim_context_options."""

    def __init__(
        self, library: Library, config: dict[str, float | bool], context: dict[str, int]
    ) -> None:
        self._library = library
        self._handle = ctypes.c_void_p()
        # Found once, since they are what gets timed.
        self._step = library.function("optim_step")
        self._measure = library.function("optim_measure")
        self._set_rows = library.function("optim_set_rows")

        settings = library.struct("optim_config")
        library.call("optim_adamw_defaults", settings)
        for field, value in config.items():
            setattr(settings, field, value)
        options = library.struct("optim_context_options", **context)
        handle = ctypes.c_void_p()
        library.call("optim_context_create", options, ctypes.byref(handle))
        try:
            library.call("optim_create", handle, settings, ctypes.byref(self._handle))
        finally:
            library.function("optim_context_destroy")(handle)

    def add(self, data: int, grad: int | None, count: int, **fields: int) -> None:
        tensor = self._library.struct("optim_tensor", data=data, grad=grad, count=count, **fields)
        self._library.call("optim_add", self._handle, tensor, None)

    def set_step_options(self, **fields: float) -> None:
        options = self._library.struct("optim_step_options", **fields)
        self._library.call("optim_set_step_options", self._handle, options)

    def set_rows(self, tensor: int, indices: int, values: int, count: int) -> None:
        """The indices have 64 bits."""
        rows = self._library.struct("optim_rows", indices=indices, values=values, count=count)
        self._library.check(self._set_rows(self._handle, tensor, ctypes.byref(rows)))

    def prepare(self) -> None:
        self._library.call("optim_prepare", self._handle)

    def step(self) -> None:
        self._library.check(self._step(self._handle))

    def measure(self, measurement: int) -> None:
        """All tensors, into the optim_measurement at this address."""
        self._library.check(self._measure(self._handle, None, ALL_TENSORS, False, measurement))

    def read_state(self, tensor: int, state: str, count: int, host_address: int) -> None:
        """`state` is "moment1", "moment2", "moment2_max" or "master"."""
        which = self._library.constant(state)
        self._library.call("optim_read_state", self._handle, tensor, which, 0, count, host_address)

    def state_bytes(self) -> int:
        memory = self._library.struct("optim_memory")
        self._library.call("optim_get_memory", self._handle, memory)
        return int(memory.total - memory.overhead)

    def close(self) -> None:
        """No graph with a step of this optimizer may be launched afterwards."""
        self._library.call("optim_release_graphs", self._handle)
        self._library.call("optim_destroy", self._handle)
        self._handle = ctypes.c_void_p()
