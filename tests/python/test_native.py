"""The ctypes binding, against the library in OPTIM_LIBRARY and the compiler in CC."""

import ctypes
import os
import shlex
import subprocess
import unittest
from pathlib import Path

from liboptim import OptimError
from liboptim._header import HEADER
from liboptim._native import Library
from optimizer import Optimizer


class NativeTest(unittest.TestCase):
    def setUp(self) -> None:
        self.library = Library(Path(os.environ["OPTIM_LIBRARY"]))

    def test_every_size_and_offset_is_the_compilers(self) -> None:
        structs = self.library.header.structs
        self.assertIn("optim_tensor", structs)
        claims = []
        for name, struct in structs.items():
            claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
            for field, *_ in struct._fields_:
                layout = getattr(struct, field)
                claims.append(f"offsetof({name}, {field}) == {layout.offset}")
                claims.append(f"sizeof((({name} *)0)->{field}) == {layout.size}")
        source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, "-fsyntax-only", "-include", str(HEADER), "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)

    def test_the_library_takes_these_sizes_and_no_larger(self) -> None:
        library, context, optimizer = self.library, ctypes.c_void_p(), ctypes.c_void_p()
        calls: list[tuple[str, list[object], str, list[object]]] = [
            ("optim_context_create", [], "optim_context_options", [ctypes.byref(context)]),
            ("optim_context_get_info", [context], "optim_context_info", []),
            ("optim_create", [context], "optim_config", [ctypes.byref(optimizer)]),
            ("optim_add", [optimizer], "optim_tensor", [None]),
            ("optim_set_step_options", [optimizer], "optim_step_options", []),
            ("optim_get_report", [optimizer], "optim_report", []),
            ("optim_get_memory", [optimizer], "optim_memory", []),
        ]
        for function, before, name, after in calls:
            struct = library.struct(name)
            library.call(function, *before, struct, *after)
            struct.size += 8
            with self.assertRaisesRegex(OptimError, rf"{name}\.size .*\b{ctypes.sizeof(struct)}\b"):
                library.call(function, *before, struct, *after)
        library.call("optim_destroy", optimizer)
        library.function("optim_context_destroy")(context)

    def test_a_step_reaches_the_callers_buffers(self) -> None:
        weight, grad, moment = ctypes.c_float(1), ctypes.c_float(2), ctypes.c_float()
        optimizer = Optimizer(self.library, {"lr": 0.25, "weight_decay": 1}, {"threads": 1})
        optimizer.add(ctypes.addressof(weight), ctypes.addressof(grad), 1)
        optimizer.step()
        optimizer.read_state(0, "moment1", 1, ctypes.addressof(moment))
        optimizer.close()
        self.assertAlmostEqual(weight.value, 0.5, places=6)
        self.assertAlmostEqual(moment.value, 0.2, places=6)

    def test_a_failure_carries_the_librarys_message(self) -> None:
        with self.assertRaisesRegex(OptimError, "OPTIM_ERROR_INVALID: .*lr is -1"):
            Optimizer(self.library, {"lr": -1}, {})

    def test_a_misspelt_field_is_refused(self) -> None:
        with self.assertRaises(AttributeError):
            Optimizer(self.library, {"learning_rate": 1}, {})
