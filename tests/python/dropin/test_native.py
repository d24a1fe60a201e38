"""The extension module by itself, over plain buffers."""

import math
import threading
import time
import unittest
from array import array
from typing import Any

from liboptim import _C, OptimError
from liboptim._library import packaged_library


def floats(*values: float) -> "array[float]":
    return array("f", values)


def address(buffer: "array[Any]") -> int:
    return buffer.buffer_info()[0]


def words(*values: int) -> bytes:
    return array("q", values).tobytes()


class NativeTest(unittest.TestCase):
    def setUp(self) -> None:
        self.library = packaged_library()

    def optimizer_of(
        self, weights: "array[float]", grad: "array[float]", **config: object
    ) -> _C.Optimizer:
        optimizer = self.library.create_optimizer({"threads": 1}, config)
        tensor = {"data": address(weights), "grad": address(grad), "count": len(weights)}
        self.assertEqual(optimizer.add(tensor), 0)
        return optimizer

    def test_a_step_reaches_the_callers_buffers(self) -> None:
        weight, grad, moment = floats(1), floats(2), floats(0)
        optimizer = self.optimizer_of(weight, grad, lr=0.25, weight_decay=1)
        optimizer.prepare()
        optimizer.step()
        optimizer.read_state(0, "moment1", 1, address(moment))
        self.assertAlmostEqual(weight[0], 0.5, places=6)
        self.assertAlmostEqual(moment[0], 0.2, places=6)

    def test_a_plan_steps_the_callers_state(self) -> None:
        buffers = {"data": floats(1), "moment1": floats(0), "moment2": floats(0)}
        grad, step = floats(2), array("q", [0])
        tensor = {field: address(buffer) for field, buffer in buffers.items()}
        tensor |= {"step": address(step), "count": 1, "group": 1}
        plan = self.library.create_plan({}, [{}, {"lr": 1}], [tensor])
        plan.set_config(1, {"lr": 0.25, "beta1": 0.5, "beta2": 0.75, "weight_decay": 0})
        plan.set_grads(words(0), words(address(grad)))
        plan.apply(None)
        self.assertEqual([buffer[0] for buffer in buffers.values()], [0.75, 1, 1])
        self.assertEqual(step[0], 1)

    def test_each_kind_of_state_is_its_own_buffer(self) -> None:
        weights, value = array("H", [0]), floats(0)
        optimizer = self.library.create_optimizer({}, {"amsgrad": True, "master_format": "f32"})
        optimizer.add({"data": address(weights), "count": 1, "dtype": "bf16"})
        written = {"moment1": 2, "moment2": 3, "moment2_max": 4, "master": 5}
        for field, number in written.items():
            value[0] = number
            optimizer.write_state(0, field, 1, address(value))
        for field, expected in written.items():
            optimizer.read_state(0, field, 1, address(value))
            self.assertEqual(value[0], expected)
        memory = optimizer.memory()
        self.assertEqual([memory[field] for field in written], [4] * 4)
        self.assertEqual(memory["total"] - memory["overhead"], 16)

    def test_formats_go_by_name(self) -> None:
        for master, moments, master_bytes, moment_bytes in [
            ("f32", "full", 4, 4),
            ("split16", "bf16", 2, 2),
            ("split8", "8bit", 1, 17 / 16),
            ("stochastic", "full", 0, 4),
            ("none", "full", 0, 4),
        ]:
            config = {"master_format": master, "moment2_format": moments}
            layout = self.library.layout(config, {"count": 4096, "dtype": "bf16"})
            self.assertEqual({field: layout[field] for field in config}, config)
            self.assertEqual(layout["master_bytes"], 4096 * master_bytes)
            self.assertEqual(layout["moment2_bytes"], 4096 * moment_bytes)

    def test_only_the_listed_rows_change(self) -> None:
        table, indices, values = floats(1, 1, 1, 1), array("q", [1]), floats(3, -3)
        optimizer = self.library.create_optimizer({}, {"lr": 0.5, "weight_decay": 0})
        lazy = {"sparsity": "sparse_lazy", "row_width": 2}
        optimizer.add({"data": address(table), "count": 4, **lazy})
        optimizer.set_rows(0, {"indices": address(indices), "values": address(values), "count": 1})
        optimizer.step()
        self.assertEqual([round(value, 5) for value in table], [1, 1, 0.5, 1.5])

    def test_the_norm_is_measured_and_reported(self) -> None:
        weights, grad, scale = floats(1, 1), floats(6, 8), floats(2)
        measurement = array("d", [0] * _C.MEASUREMENT_DOUBLES)
        optimizer = self.optimizer_of(weights, grad)
        optimizer.set_step_options({"max_grad_norm": math.inf, "loss_scale": address(scale)})
        optimizer.measure(address(measurement))
        optimizer.apply(address(measurement))
        self.assertEqual(list(measurement), [25, 0, 0, 0, 0])
        counts = {"tensors_clipped": 0, "tensors_skipped": 0}
        self.assertEqual(optimizer.report(), {"grad_norm": 5, "skipped": False, **counts})

    def test_other_threads_run_during_a_step(self) -> None:
        weights, grad = floats(1) * 2**22, floats(1) * 2**22
        optimizer = self.optimizer_of(weights, grad)
        stop, seen_partly_done = threading.Event(), False

        def train() -> None:
            while not stop.is_set():
                optimizer.step()

        (thread := threading.Thread(target=train)).start()
        deadline = time.monotonic() + 60
        while not seen_partly_done and time.monotonic() < deadline:
            # One slice reads both ends, so no whole step can come between the two.
            first, last = weights[:: len(weights) - 1]
            seen_partly_done = first != last
        stop.set()
        thread.join()
        self.assertTrue(seen_partly_done)

    def test_a_closed_optimizer_is_refused(self) -> None:
        optimizer = self.library.create_optimizer({}, {})
        optimizer.close()
        optimizer.close()
        for method in (optimizer.step, optimizer.memory, optimizer.context_info):
            with self.assertRaisesRegex(OptimError, "OPTIM_ERROR_INVALID"):
                method()

    def test_a_failure_carries_the_librarys_message(self) -> None:
        with self.assertRaisesRegex(OptimError, "OPTIM_ERROR_INVALID: .*lr is -1"):
            self.library.create_optimizer({}, {"lr": -1})

    def test_a_misspelt_field_is_refused(self) -> None:
        with self.assertRaisesRegex(AttributeError, "optim_config .*'learning_rate'"):
            self.library.create_optimizer({}, {"learning_rate": 1})
        with self.assertRaisesRegex(AttributeError, "optim_tensor .*'weights'"):
            self.library.create_plan({}, [{}], [{"weights": 0}])

    def test_a_value_that_does_not_fit_is_refused(self) -> None:
        cases: list[tuple[type[Exception], dict[str, object]]] = [
            (ValueError, {"dtype": "f8"}),
            (ValueError, {"dtype": 1}),
            (TypeError, {"count": 1.5}),
            (TypeError, {"data": "here"}),
            (OverflowError, {"group": 2**31}),
        ]
        for error, tensor in cases:
            with self.subTest(tensor), self.assertRaises(error):
                self.library.layout({}, tensor)
        with self.assertRaisesRegex(ValueError, "8 bytes"):
            self.library.create_optimizer({}, {}).set_grads(words(0, 1), words(0))

    def test_a_file_that_is_not_the_library_is_refused(self) -> None:
        for path, cause in [
            (f"{self.library.path}.missing", "No such file"),
            (__file__, "ELF"),
            (_C.__file__, "undefined symbol: optim_"),
        ]:
            with self.assertRaisesRegex(OSError, cause):
                _C.Library(path)
