"""Counting a kernel's instructions."""

import unittest

from report import bytes_moved, update_costs
from sass import Code, parse_code

KERNEL = [
    "S2R R0, SR_TID.X",
    "@P0 EXIT",
    "@P1 BRA 0x40",  # the loop's start, which may skip its load
    "LDG.E.128 R4, [R2]",
    "MUFU.RSQ R8, R4",
    "MUFU.RSQ R9, R5",
    "@P2 BRA 0x90",  # past what is rare
    "FMUL R8, R8, R8",
    "FMUL R9, R9, R9",
    "STG.E.128 [R2], R4",
    "@P3 BRA 0x20",
    "@P4 EXIT",
    "MUFU.RSQ R8, R4",  # the slow loop
    "@P5 BRA 0xc0",
    "EXIT",
]


def code_of(lines: list[str]) -> Code:
    return parse_code("".join(f"  /*{16 * i:04x}*/  {line} ;\n" for i, line in enumerate(lines)))


class GpuReportTest(unittest.TestCase):
    def test_the_main_path_has_every_access_and_nothing_that_is_rare(self) -> None:
        (cost,) = update_costs("update_f32_moments32", code_of(KERNEL))
        self.assertEqual((cost.instructions, cost.waits), (7 / 2 + 3 / 32, 1))

    def test_a_load_that_is_put_off_is_a_second_wait(self) -> None:
        late = [*KERNEL[:5], "LDG.E R5, [R2]", "MUFU.RSQ R9, R5", "@P3 BRA 0x20", "EXIT"]
        (cost,) = update_costs("update_f32_moments32", code_of(late))
        self.assertEqual(cost.waits, 2)

    def test_a_kernels_name_tells_its_traffic(self) -> None:
        for kernel, moved in [
            ("update_f32_moments32_amsgrad", 36),
            ("update_bf16_split16_moments32", 26),
            ("update_f16_master_moments32_grad32", 32),
            ("update_bf16_stochastic_moments8", 10.25),
            ("update_bf16_split8_moments8_amsgrad", 18.125),
            ("update_general", None),
        ]:
            self.assertEqual(bytes_moved(kernel), moved, kernel)
