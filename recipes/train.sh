#!/usr/bin/env bash
# Repeats the training of the shipped tissue networks, from the weights of commit 283da8c.
# Run it again to resume. docs/model-card.md describes DATA.
set -euo pipefail
[ $# = 2 ] || { echo "usage: $0 DATA OUTPUT_DIRECTORY" >&2; exit 64; }
repository=$(realpath "$(dirname "$0")/..")
data=$(realpath "$1")
mkdir -p "$2"/{start,maps,scans}
cd "$2"

for name in tissue tissue_other; do
    git -C "$repository" show "283da8c:brainseg_bids/data/networks/$name.onnx" >"start/$name.onnx"
done
ln -sf "$data"/synthseg/*.nii.gz "$data"/freesurfer/*.mgz maps/
ln -sf "$data"/{mslesseg,real}/*.nii.gz scans/
# This map has a broken hippocampus, and these T1w have too little contrast to teach from
rm maps/training_seg_07.nii.gz scans/P{05,11,13,17,19}_T1w.nii.gz

train_tissue() {
    brainseg train scans --scans scans --maps maps --teachers start/tissue{,_other}.onnx \
        --constants prior_exponent=1.35 intracranial_threshold=0.25 smoothed_threshold=0.5 \
        tissue_threshold=0.04 --device cpu --omp-nthreads 1 "$@"
}

train_tissue -o t1w --start start/tissue.onnx --hold-back training_seg_20 ds000102 P31 \
    --steps 3000 --patch 48 --batch 1 --pair-percent 35 --learning-rate 0.0012 --seed 2
train_tissue -o other --start start/tissue_other.onnx --make-equivariant \
    --hold-back training_seg_20 ds000102 P10 P20 P30 P31 \
    --steps 3250 --patch 40 --batch 2 --pair-percent 0 --learning-rate 0.002 --seed 1
train_tissue -o lesions --start other/tissue.onnx --lesion-weight 0.2 \
    --hold-back training_seg_20 ds000102 P10 P20 P30 P31 \
    --steps 1500 --patch 40 --batch 2 --pair-percent 0 --learning-rate 0.001 --seed 3
train_tissue -o final --start lesions/tissue.onnx --lesion-weight 0.04 \
    --hold-back training_seg_20 ds000102 P10 P20 P30 P31 \
    --steps 750 --patch 40 --batch 1 --scan-batch 3 --pair-percent 0 --learning-rate 0.0006 --seed 4

cp t1w/tissue.onnx .
cp final/tissue.onnx tissue_other.onnx
