#!/bin/sh
# How the files here were written, with the `mgc` of version 2 (commit 332d13a).
# They stand for what users have stored, so never write them again with a later version.
set -e
qwen=${1:?give the folder that QWEN.write_folder of tests/models/tiny_models.py wrote}

mgc run -m finetune model="$qwen" rank=4 rate=0.02 steps=2 batch=1 out=.
rm -r merged
