"""Name what is in a photograph with ResNet-18, from weights that were trained on ImageNet.

The attributes are named as in the checkpoint, so that `load_state_dict` finds each weight's place.
"""

import argparse
import json
from pathlib import Path
from typing import Final, Generic
from typing import Literal as L

import matplotlib
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from PIL import Image, ImageOps
from tqdm import tqdm

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, C, D, H, W

REPOSITORY: Final = "timm/resnet18.a1_in1k"
#: Ours has no names for its classes. This model's configuration has them, in the same order.
NAMES_REPOSITORY: Final = "microsoft/resnet-50"
SAMPLE: Final = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
MEAN: Final = (0.485, 0.456, 0.406)
DEVIATION: Final = (0.229, 0.224, 0.225)


class Block(nn.Module, Generic[C]):
    """Two convolutions, added to their own input."""

    def __init__(self, channels: C) -> None:
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)

    def __call__(self, x: Tensor[B, C, H, W]) -> Variable[B, C, H, W]:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + x).relu()


class HalvingBlock(nn.Module, Generic[C, D]):
    """A block that halves the height and the width, and takes C channels to D."""

    def __init__(self, before: C, after: D) -> None:
        self.conv1 = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(
            nn.Conv2d(before, after, 1, stride=2, bias=False), nn.BatchNorm2d(after)
        )

    def __call__(self, x: Tensor[B, C, H, W]) -> Variable[B, D, int, int]:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64), Block(64))
        self.layer2 = nn.Sequential(HalvingBlock(64, 128), Block(128))
        self.layer3 = nn.Sequential(HalvingBlock(128, 256), Block(256))
        self.layer4 = nn.Sequential(HalvingBlock(256, 512), Block(512))
        self.fc = nn.Linear(512, 1000)

    def __call__(self, images: Tensor[B, L[3], L[224], L[224]]) -> Variable[B, L[1000]]:
        stem = nn.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, stride=2, padding=1)
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(features.mean(axis=(2, 3)))


def load(folder: Path) -> nn.Frozen[ResNet18]:
    model = ResNet18()
    model.load_state_dict(mu.load(folder / "model.safetensors"))
    return model.freeze()


def read_image(path: Path) -> Constant[L[1], L[3], L[224], L[224]]:
    """The centre of the picture, scaled and normalized as in training."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    centre = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = (np.asarray(centre) / 255 - MEAN) / DEVIATION
    return Constant(pixels).assert_shape(224, 224, 3).permute(2, 0, 1).unsqueeze(0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify photographs with a pretrained ResNet-18.")
    parser.add_argument("images", nargs="*", type=Path, default=[SAMPLE], help="default: a sample portrait")
    parser.add_argument("--folder", type=Path, help=f"with model.safetensors (default: fetch {REPOSITORY})")
    parser.add_argument("--names", type=Path, help="a config.json whose id2label names the classes")
    arguments = parser.parse_args()
    folder, names_file = arguments.folder, arguments.names
    if folder is None:
        folder = Path(snapshot_download(REPOSITORY, allow_patterns=["model.safetensors"]))
        names_file = names_file or Path(hf_hub_download(NAMES_REPOSITORY, "config.json"))
    try:
        names = json.loads(names_file.read_bytes())["id2label"] if names_file else {}
        model = load(folder)
    except (OSError, ValueError, mu.CheckpointError) as error:
        parser.error(str(error))
    except (KeyError, TypeError):
        parser.error(f"{names_file} has no id2label")

    @mu.jit
    def classify(image: Constant[L[1], L[3], L[224], L[224]]) -> tuple[Constant[L[3]], Constant[L[3]]]:
        return model(image)[0].softmax().topk(3)

    for path in tqdm(arguments.images, unit="image"):
        try:
            image = read_image(path)
        except OSError as error:
            parser.error(str(error))
        chances, classes = classify(image)
        tqdm.write(path.name)
        for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
            tqdm.write(f"  {chance:6.1%}  {names.get(str(index), f'class {index}')}")


if __name__ == "__main__":
    main()
