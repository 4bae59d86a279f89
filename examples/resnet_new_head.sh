#!/usr/bin/env bash
# Teaches a pretrained ResNet your own classes.
#
#     examples/resnet_new_head.sh resnet.onnx photos/ mine.onnx [more flags of intaglio train]
#
# photos/ has a folder of JPEG or PNG files for each class, such as photos/oak/ and photos/birch/.
# The model can be any ImageNet classifier that takes NCHW or NHWC images.
# If it is interrupted, the same command goes on where it stopped.
set -euo pipefail
model=$1 photos=$2 output=$3
shift 3
folders=("$photos"/*/)

flags=(
  --data "$photos" --normalize imagenet --image-size "${IMAGE_SIZE:-224}" --augment flip,crop
  # The thousand classes of ImageNet make way for a new last layer, and only that is trained.
  --num-classes "${#folders[@]}" --trainable 'head*'
  --loss cross-entropy --optimizer adamw --lr 3e-3 --schedule cosine --epochs "${EPOCHS:-10}" --batch-size 16
  # A fifth of the images is held out, and decides which epoch is saved.
  --validation-split 0.2 --keep-best --patience 3
  --log "${output%.onnx}.csv" --plot "${output%.onnx}.svg" --resume
)
intaglio train "$model" "${flags[@]}" -o "$output" "$@"

# The saved model knows the names of its classes, the images' size and their normalisation.
intaglio run "$output" --data "$photos"
