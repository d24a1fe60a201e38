#!/bin/sh
# Tests the language model and its token readers:  language_model.sh BUILD
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
demo=$1/language_model sets=tests/data/tokens
text=$sets/sample.txt changed=$scratch/changed

train() { "$demo" --data "$text" --steps 10 --batch 16 --threads 1 "$@"; }
losses() { train "$@" | grep -o 'loss:* [0-9.]*'; }
same_losses() { found=$(losses "$@") && equal "$found" "$usual_losses"; }
other_losses() { found=$(losses "$@") && ! equal "$found" "$usual_losses"; }
usual_losses=$(losses)

repeated() { awk -v times="$1" -v text="$2" 'BEGIN { while (times--) printf "%s", text }'; }

# In "aab", what follows an a depends on the token before it.
repeated 3000 aab >"$scratch/pattern"
{ repeated 900 a && repeated 100 b; } >"$scratch/other-tail"
{ printf '\357\273\277' && cat "$text"; } >"$scratch/marked"

# integers WIDTH: turns decimal numbers, one on each line, into little-endian bytes.
integers() {
    awk -v width="$1" '{
        for (i = 0; i < width; i++) {
            byte = ($1 % 256 + 256) % 256
            print byte
            $1 = ($1 - byte) / 256
        }
    }' | bytes
}

copy_set() { cp "$sets/$1.bin" "$changed.bin" && cp "$sets/$1.idx" "$changed.idx"; }

# patched FILE OFFSET WIDTH VALUE: trains on a copy of FILE's set, with that integer in FILE.
patched() {
    copy_set "${1%.*}" &&
        echo "$4" | integers "$3" | dd of="$changed.${1#*.}" bs=1 seek="$2" conv=notrunc &&
        train --data "$changed" --steps 1
}

# resized FILE BYTES
resized() { copy_set "${1%.*}" && truncate -s "$2" "$changed.${1#*.}" && train --data "$changed"; }
without() { copy_set "${1%.*}" && rm "$changed.${1#*.}" && train --data "$changed"; }

# split_set FILE: makes a set with a sequence for each byte of the file.
split_set() {
    count=$(wc -c <"$1")
    cp "$1" "$changed.bin"
    {
        head -c 18 "$sets/uint8.idx"
        printf '%s\n' "$count" 2 | integers 8
        seq "$count" | sed 's/.*/1/' | integers 4
        { seq 0 $((count - 1)) && echo 0 && echo "$count"; } | integers 8
    } >"$changed.idx"
}

with_text() { "$@" >"$scratch/text" && train --data "$scratch/text"; }
as_set() { "$@" >"$scratch/text" && split_set "$scratch/text" && train --data "$changed"; }

long_index_agrees() {
    split_set "$scratch/pattern" && usual_losses=$(losses --data "$scratch/pattern") &&
        same_losses --data "$changed"
}
file_wins_over_prefix() {
    cp "$sets/int32.idx" "$scratch/both.idx" && cp "$text" "$scratch/both" &&
        train --data "$scratch/both"
}
follows_f32() {
    echo "$usual_losses" >"$scratch/usual"
    losses "$@" | paste - "$scratch/usual" |
        awk '{ print; agreed += ($2 > 0.99 * $4 && $2 < 1.01 * $4) } END { exit agreed != 11 }'
}
ends_with() { pattern=$1 && shift && "$@" | tail -n 1 | grep -x "$pattern"; }

check "it learns from the context, and ends with its loss" \
    ends_with 'held-out loss: 0\.0[0-9]\{3\}' train --data "$scratch/pattern" --steps 40
check "it learns nothing without a learning rate" \
    prints '^held-out loss: 4' train --data "$scratch/pattern" --lr 0
check "the unigram entropy is in nats" \
    prints '^unigram entropy: 0.6365$' train --data "$scratch/pattern"
check "the tail is not trained on" \
    prints '^held-out loss: \([5-9]\|[1-9][0-9]\)' train --data "$scratch/other-tail" --steps 40
check "the vocabulary ends at the largest id" \
    prints '^tokens: 320 training and 35 held out, vocabulary 122$' train
check "the last step is reported" prints '^step 23/23 ' train --steps 23
check "a low --clip clips every step" prints '^step 10/10 .* clipped 100%' train --clip 0.001
check "--clip 0 clips none" prints '^step 1/10 .* clipped   0%' train --clip 0
check "--seed changes the run" other_losses --seed 1
check "divergence is reported" refuses diverged train --lr 1e6

for formats in f32/f32 split16/f32 split8/8bit stochastic/bf16 stochastic/8bit none/f32; do
    check "it learns in $formats" ends_with 'held-out loss: 0\.0[0-9]\{3\}' \
        train --data "$scratch/pattern" --steps 40 --master ${formats%/*} --moments ${formats#*/}
done
check "bf16 stays within 1% of f32" follows_f32 --master split16
check "--master changes the run" other_losses --master split16
check "a master adds to the state" prints ' 10\.0[0-9] bytes a parameter' train --master split16
# f32 moments for the table would add 0.17.
check "8-bit moments shrink the state" prints ' 2\.20 bytes a parameter' train --moments 8bit
check "and a 4-bit m by half a byte more" prints ' 1\.7[01] bytes a parameter' train --moments 4bit,8bit
table_has_codes() {
    train --moments 8bit --save "$scratch/codes" &&
        grep -aq '"embedding.weight.exp_avg": *{"dtype": *"U8"' "$scratch/codes"
}
check "8-bit moments cover the table too" table_has_codes

check "a set is mapped" prints '(int32, mapped)' train --data $sets/int32
check "--no-mmap reads it on demand" prints 'read on demand' train --data $sets/int32 --no-mmap
for name in uint8 int8 int16 uint16 int32 int64 multimodal; do
    check "$name, mapped, gives the text's losses" same_losses --data $sets/$name
    check "$name, on demand, gives the text's losses" same_losses --data $sets/$name --no-mmap
done
check "a set may be named by its .bin" same_losses --data $sets/uint16.bin
check "a set may be named by its .idx" same_losses --data $sets/uint16.idx
check "a file wins over a set with that prefix" prints '(text, ' file_wins_over_prefix
check "a set of thousands of sequences" long_index_agrees
check "uint8 ids reach 255" prints 'vocabulary 256$' patched uint8.bin 0 1 255
check "uint16 ids pass 32767" prints 'vocabulary 32769$' patched uint16.bin 0 2 32768

check "text, on demand" same_losses --no-mmap
check "a byte-order mark is skipped" same_losses --data "$scratch/marked"
check "the shortest text" prints '72 training and 8 held out' with_text head -c 80 "$text"
check "too little text" refuses 'has 79 tokens, but at least 80' with_text head -c 79 "$text"
check "no text" refuses 'has 0 tokens' with_text true
check "gzipped text" refuses 'is gzipped' with_text gzip -c "$text"
check "UTF-16" refuses 'is UTF-16' with_text printf '\377\376a\0'
check "ids in place of text" refuses 'not plain text' with_text cat $sets/uint16.bin
check "a missing file" refuses 'cannot open .*/absent: No such' train --data "$scratch/absent"
check "a folder" refuses 'is a folder' train --data "$scratch"
mkfifo "$scratch/fifo"
check "a pipe" refuses 'is a pipe' train --data "$scratch/fifo"

# The sets have 5 sequences. Their lengths start at byte 34 of the index, and their pointers at 54.
check "no index" refuses 'cannot open .*changed.idx' without int32.idx
check "no ids" refuses 'cannot open .*changed.bin' without int32.bin
check "a wrong magic" refuses 'changed.idx is not a Megatron index' patched int32.idx 8 1 1
check "a wrong version" refuses 'has version 2,' patched int32.idx 9 8 2
check "a dtype of floats" refuses 'dtype 7 is floating-point' patched int32.idx 17 1 7
check "an unknown dtype" refuses 'dtype 9 is unknown' patched int32.idx 17 1 9
check "a dtype of another width" refuses 'sequence 1 points to' patched int32.idx 17 1 8
for size in 0 8 33 34 60 117; do
    check "an index cut to $size bytes" refuses 'changed.idx is truncated' resized int32.idx $size
done
check "an index that is too long" refuses 'changed.idx is too long' resized int32.idx 119
check "a sequence count that overflows" refuses 'idx is truncated' patched int32.idx 25 1 64
check "a document count that overflows" refuses 'idx is truncated' patched int32.idx 33 1 32
for size in 0 1416 1419; do
    check "ids cut to $size bytes" refuses "changed.bin is truncated: it has $size bytes" \
        resized int32.bin $size
done
check "ids that the index lacks" refuses 'changed.bin is too long' resized int32.bin 1424
check "a negative length" refuses 'sequence 2 has length -1' patched int32.idx 42 4 -1
check "a wrong length" refuses 'sequence 1 points to byte 340, but .* byte 4$' \
    patched int32.idx 34 4 1
check "a wrong pointer" refuses 'sequence 0 points to byte 4,' patched int32.idx 54 8 4
check "a negative pointer" refuses 'sequence 4 points to byte -8,' patched int32.idx 86 8 -8
for width in 1 2 4 8; do
    check "a negative id of $width bytes" refuses 'changed.bin: token 354 is -2, but must be' \
        patched int$((8 * width)).bin $((354 * width)) $width -2
done
check "a huge id" refuses 'token 1 is 524288, but must be from 0 to 524287' \
    patched int32.bin 4 4 524288
check "an id whose low half is valid" refuses 'token 0 is 4294967380,' patched int64.bin 4 4 1
check "too few ids" refuses 'changed.bin has 79 tokens' as_set head -c 79 "$text"
check "no sequences" refuses 'changed.bin has 0 tokens' as_set true

check "a resumed run ends as a whole one" resumes 3
check "so does a compact one" resumes 7 --master stochastic --moments 8bit
check "another vocabulary" refuses 'embedding.weight": its count is' \
    train --data "$scratch/pattern" --resume "$scratch/whole"
tac "$text" >"$scratch/reversed"
check "another text of the same vocabulary" refuses 'trained on other data' \
    train --data "$scratch/reversed" --resume "$scratch/whole" --master stochastic --moments 8bit
check "saving over the text" refuses 'would overwrite .*reversed, which is not a checkpoint' \
    train --data "$scratch/reversed" --save "$scratch/reversed"
check "leaves it whole" equal "$(cksum <"$scratch/reversed")" "$(tac "$text" | cksum)"
check "an option in the place of a value" refuses "but '--no-mmap' follows it" train --save --no-mmap

spiked() { losses --clip 0 --spike-at 1 "$@" | tail -n 1; }
check "a spike changes the run" other_losses --clip 0 --spike-at 5
check "--tensor-clip clips" prints 'clipped 100%' train --clip 0 --tensor-clip 0.001
check "--clip-ratio leaves the first steps alone" equal "$(spiked --clip-ratio 1.05)" "$(spiked)"
check "and must be above 1" refuses 'max_norm_ratio is 0.5' train --clip-ratio 0.5

finish language_model
