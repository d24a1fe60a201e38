#!/bin/sh
# Tests the examples on tiny made-up data:  examples.sh BUILD
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
minimal=$1/minimal demo=$1/fashion_mnist

# shellcheck source=tests/scripts/images.sh
. tests/scripts/images.sh

plain=$scratch/plain gzipped=$scratch/gzipped dotted=$scratch/dotted changed=$scratch/changed
mkdir "$plain" "$gzipped" "$dotted"
make_images "$plain"
for name in $train_images $train_labels $test_images $test_labels; do
    gzip <"$plain/$name" >"$gzipped/$name.gz"
    cp "$plain/$name" "$dotted/${name%-idx*}.idx${name#*-idx}"
done

train() { "$demo" --data "$plain" --epochs 4 --batch 16 --threads 1 "$@"; }
losses() { train "$@" | grep -o 'loss [0-9.]*'; }
same_losses() { found=$(losses "$@") && equal "$found" "$usual_losses"; }
other_losses() { found=$(losses "$@") && ! equal "$found" "$usual_losses"; }
usual_losses=$(losses)

# losses_within FRACTION OPTION...: each epoch's loss is that close to the usual one.
losses_within() {
    fraction=$1
    shift
    echo "$usual_losses" >"$scratch/usual"
    losses "$@" | paste - "$scratch/usual" | awk -v fraction="$fraction" '
        { print; agreed += ($2 > (1 - fraction) * $4 && $2 < (1 + fraction) * $4) }
        END { exit agreed != 4 }'
}

# against 'OPTIONS' COMMAND...: the usual losses are those with these options.
# shellcheck disable=SC2086
against() { usual_losses=$(losses $1) && shift && "$@"; }

# train_with FILE COMMAND...: trains on the plain data, with the command's output as that file.
train_with() {
    file=$1
    shift
    rm -rf "$changed" && cp -R "$plain" "$changed" && rm "$changed/${file%.gz}" &&
        "$@" >"$changed/$file" && train --data "$changed"
}

one_byte_more() { cat "$plain/$train_images" && printf x; }
label_of_ten() { header 0x801 203 && { seq 202 | sed 's/.*/0/' && echo 10; } | bytes; }
wrong_checksum() {
    size=$(wc -c <"$1")
    head -c $((size - 8)) "$1" && printf 'XXXX' && tail -c 4 "$1"
}

check "minimal finds the minimum" prints '^x = 3.000, y = -1.000$' "$minimal"
check "the README shows minimal as it is" \
    equal "$(sed -n '/^...c$/,/^...$/p' README.md | sed '1d;$d')" "$(cat examples/minimal.c)"
check "minimal reports the library's error" refuses OPTIM_ISA env OPTIM_ISA=abacus "$minimal"

check "the demo learns, and ends with its accuracy" \
    equal "$(train | tail -n 1)" 'test accuracy: 1.0000'
check "it learns nothing without a learning rate" prints '^test accuracy: 0\.[012]' train --lr 0
check "the accuracy is that of the test set" \
    prints '^test accuracy: 0.0000' train_with $test_labels labels 50 1
check "it names the ISA and the threads" prints 'ISA [a-z0-9]*, threads 1' train
check "a batch may exceed the data" prints '^epoch 4/4' train --batch 1000000
check "gzipped files give the same losses" same_losses --data "$gzipped"
check "names with a dot give the same losses" same_losses --data="$dotted"
check "--seed changes the run" other_losses --seed 1
check "--no-amsgrad changes the run" other_losses --no-amsgrad
# BLAS may round a tile unlike a whole matrix.
check "--fused-linear learns as the usual route does" losses_within 0.001 --fused-linear
check "it counts the weight gradients as the optimizer's time" \
    prints '^optimizer and weight gradients: ' train --fused-linear
check "divergence is reported" refuses diverged train --lr 1e6

for formats in f32/f32 split16/f32 split8/8bit stochastic/bf16 stochastic/8bit none/f32; do
    for route in --no-amsgrad --fused-linear; do
        check "$formats with $route learns as f32 does" against $route \
            losses_within 0.1 --master ${formats%/*} --moments ${formats#*/} $route
    done
done
check "--master rounds the weights that the passes see" \
    against '--lr 0' other_losses --lr 0 --master f32
check "the passes do not see the master" \
    against '--lr 0 --master none' same_losses --lr 0 --master f32
check "stochastic rounding is not rounding to nearest" \
    against '--master none' other_losses --master stochastic
check "a seed repeats its rounding" against '--master split8 --moments 8bit' \
    same_losses --master split8 --moments 8bit

# state_takes BYTES OPTION...: the biases, the last layer and the bookkeeping add less than 1.
state_takes() { whole=$1 && shift && prints " $whole\.[0-9]* bytes a parameter" train "$@"; }
check "f32 state with AMSGrad" state_takes 12
check "an f32 master" state_takes 16 --master f32
check "a 2-byte remainder" state_takes 14 --master split16
check "a 1-byte remainder" state_takes 13 --master split8
check "bf16 moments" state_takes 6 --master stochastic --moments bf16
check "8-bit moments" state_takes 2 --moments 8bit --no-amsgrad
check "8-bit moments with AMSGrad" state_takes 3 --moments 8bit
check "4-bit moments" state_takes 1 --moments 4bit --no-amsgrad

check "a missing file is named" refuses "no $train_images" train --data "$scratch"
check "an empty file" refuses "$train_images is truncated" train_with $train_images true
check "a truncated file" refuses 'truncated: .* 3248 bytes, but 84 follow' \
    train_with $train_images head -c 100 "$plain/$train_images"
check "a file that is too long" refuses 'too long' train_with $train_images one_byte_more
check "a truncated gzip file" refuses "damaged .*$train_images.gz: unexpected end" \
    train_with $train_images.gz head -c 100 "$gzipped/$train_images.gz"
check "a wrong gzip checksum" refuses "damaged .*$train_images.gz: incorrect data check" \
    train_with $train_images.gz wrong_checksum "$gzipped/$train_images.gz"
check "labels in place of images" refuses 'not an IDX file of images' \
    train_with $train_images labels 203
check "a header with no images" refuses 'no data' train_with $train_images header 0x803 0 4 4
check "a header whose size overflows" refuses '2 GiB or more' \
    train_with $train_images header 0x803 0x40000000 0x40000000 16
check "too few labels" refuses '203 images, but .* 202 labels' train_with $train_labels labels 202
check "a label out of range" refuses 'label 202 is 10' train_with $train_labels label_of_ten
check "test images of another size" refuses '4x4, but .* 5x5' train_with $test_images images 50 5

check "--help shows the defaults" prints '--epochs N .*(default: 8)' train --help
check "--help lists the choices" prints ': f32|bf16|8bit|4bit,8bit|4bit (default: f32)$' train --help
check "an unknown option" refuses "option '--rounds'" train --rounds 1
check "a value without one" refuses "'3' is no option" train 3
check "a missing value" refuses '--lr. requires an argument' train --lr
check "a value for a flag" refuses 'allow an argument' train --no-amsgrad=0
for bad in epochs=0 epochs=1.5 batch=8x threads=-1 seed=1e99 lr=nan master=split moments=8; do
    check "--$bad" refuses "--${bad%=*} is '${bad#*=}', but must be" train "--$bad"
done

check "a resumed run ends as a whole one" resumes 2
check "so does a compact, fused one" resumes 1 --master split8 --moments 8bit --fused-linear
check "a finished run resumes to its result" prints 'test accuracy' train --resume "$scratch/whole"
check "a file that is no checkpoint" refuses 'not a safetensors' train --resume "$plain/$test_images"
check "saving over the data" refuses 'would overwrite' train --save "$plain/$test_images"

finish examples
