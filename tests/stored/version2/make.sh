#!/bin/sh
# How the files here were written, with the `mgc` and examples/ of version 2 (commit 332d13a).
# They stand for what users have stored, so never write them again with a later version.
#
# Version 2 also ran all of ../version1/make.sh. Its tensors, trees and metrics came out the same,
# byte for byte, so only the two files that differ are kept: gpt.safetensors and rows.csv.partial.
set -e
gpt=${1:?give the folder examples/gpt of version 2}

copy=$(mktemp -d)
cp ../version1/*.mg ../version1/input.txt ../version1/make.sh "$copy"
(cd "$copy" && sh make.sh "$gpt")
cp "$copy/gpt.safetensors" "$copy/rows.csv.partial" .
rm -r "$copy"

mgc run narrowing.mg
