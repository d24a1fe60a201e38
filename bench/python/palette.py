"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

PALETTE = ["#000000", "#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7"]
BLACK, BLUE, GREEN, ORANGE, RED, PINK = PALETTE
