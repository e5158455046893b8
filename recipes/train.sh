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

# train_stage NAME INITIAL_MODEL OPTION...
train_stage() {
    brainseg train scans --scans scans --maps maps -o "$1" --start "$2" --teachers "${teachers[@]}" \
        --constants prior_exponent=1.35 intracranial_threshold=0.25 smoothed_threshold=0.5 \
        tissue_threshold=0.04 --device cpu --omp-nthreads 1 "${@:3}"
}
t1w=(--hold-back training_seg_20 ds000102 P31 --patch 48 --batch 1)
other=(--hold-back training_seg_20 ds000102 P10 P20 P30 P31 --patch 40 --pair-percent 0)

teachers=(start/tissue{,_other}.onnx)
train_stage t1w1 start/tissue.onnx "${t1w[@]}" \
    --steps 3000 --pair-percent 35 --learning-rate 0.0012 --seed 2
train_stage other1 start/tissue_other.onnx "${other[@]}" --make-equivariant \
    --steps 3250 --batch 2 --learning-rate 0.002 --seed 1
train_stage other2 other1/tissue.onnx "${other[@]}" --lesion-weight 0.2 \
    --steps 1500 --batch 2 --learning-rate 0.001 --seed 3
train_stage other3 other2/tissue.onnx "${other[@]}" --lesion-weight 0.04 \
    --steps 750 --batch 1 --scan-batch 3 --learning-rate 0.0006 --seed 4

teachers=({t1w1,other3}/tissue.onnx)
train_stage t1w2 t1w1/tissue.onnx "${t1w[@]}" --constants prior_exponent=1.6 \
    --steps 1500 --pair-percent 60 --learning-rate 0.0008 --seed 5
train_stage other4 other3/tissue.onnx "${other[@]}" --lesion-weight 0.04 \
    --steps 2000 --batch 1 --scan-batch 3 --learning-rate 0.0012 --seed 6

flair=(--contrasts FLAIR --hold-back training_seg_20 P10 P20 P30 P31 --patch 40 --pair-percent 0
    --batch 1 --scan-batch 3 --lesion-weight 0.04)
train_stage flair1 other4/tissue.onnx "${flair[@]}" --steps 1250 --learning-rate 0.0012 --seed 7
# Patches are also drawn at the teacher's false lesions, so the network now teaches itself
teachers=({t1w1,flair1}/tissue.onnx)
train_stage flair2 flair1/tissue.onnx "${flair[@]}" --steps 600 --learning-rate 0.0006 --seed 8

cp t1w2/tissue.onnx .
cp other4/tissue.onnx tissue_other.onnx
cp flair2/tissue.onnx tissue_flair.onnx
