#!/bin/sh
# How the files here were written, with the `mgc` and examples/ of version 1 (commit edad84d).
# They stand for what users have stored, so never write them again with a later version.
set -e
gpt=${1:?give the folder examples/gpt of version 1}

mgc run saving.mg to=f64
mgc run saving.mg to=f32 --precision f32
mgc run reporting.mg --metrics metrics.csv
mgc run reporting.mg --metrics metrics.jsonl
mgc run reporting.mg --metrics losses.csv notes=false
mgc run "$gpt/train.mg" layers=1 heads=2 width=4 context=8 batch=4 validation_batches=1 \
    steps=60 warmup=5 rate=0.05 until=50

touch stall
timeout -s INT 8 mgc sweep swept.mg seed=1..3 --out rows.csv || true
rm stall ran?.npy rows.csv
mkdir -p stdlib && cp "$gpt"/../../src/mountain_goat/stdlib/*.mg stdlib
