/* Summing the squares of 16-bit values in floats, which hold each square exactly.
 *
 * Included after a target's arithmetic, so it has no guard. */

/* `errors` gathers what each addition has rounded away (Dekker's fast two-sum), so the two floats
 * together have at least 39 bits of a lane's sum, and usually all. A NaN shows in `sums` alone. */
LANEWISE void add_square_to_floats(reals g, reals *sums, reals *errors, reals *largest) {
    const reals square = exact_mul(g, g), sum = add(*sums, square);
    const reals taken = sub(sum, larger_or_second(*sums, square));
    *errors = add(*errors, sub(smaller_or_second(*sums, square), taken));
    *sums = sum;
    *largest = larger_or_second(magnitude(g), *largest);
}
