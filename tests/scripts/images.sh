# shellcheck shell=sh
# Made-up IDX files for the image classifier. Source it after harness.sh.

train_images=train-images-idx3-ubyte train_labels=train-labels-idx1-ubyte
test_images=t10k-images-idx3-ubyte test_labels=t10k-labels-idx1-ubyte

header() {
    for word; do
        for bits in 24 16 8 0; do echo $((word >> bits & 255)); done
    done | bytes
}

# images COUNT SIDE: noise, with a bright pixel at the position that is the image's label.
images() {
    header 0x803 "$1" "$2" "$2"
    awk -v count="$1" -v pixels=$(($2 * $2)) 'BEGIN {
        noise = count
        for (image = 0; image < count; image++)
            for (pixel = 0; pixel < pixels; pixel++) {
                noise = (noise * 75 + 74) % 65537
                print (pixel == image % 10 ? 255 : noise % 100)
            }
    }' | bytes
}

# labels COUNT [OFFSET]
labels() {
    header 0x801 "$1"
    awk -v count="$1" -v offset="${2:-0}" \
        'BEGIN { for (i = 0; i < count; i++) print (i + offset) % 10 }' | bytes
}

# make_images FOLDER. Neither count is a multiple of the batch.
make_images() {
    images 203 4 >"$1/$train_images"
    labels 203 >"$1/$train_labels"
    images 50 4 >"$1/$test_images"
    labels 50 >"$1/$test_labels"
}
