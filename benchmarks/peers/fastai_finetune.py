"""fastai's recipe on a folder with train/, validation/ and test/. Its arguments are that and a seed."""

import json
import sys
import time
from pathlib import Path

from fastai.vision.all import ImageDataLoaders, Resize, accuracy, get_image_files, set_seed, vision_learner

if __name__ == "__main__":
    root = Path(sys.argv[1])
    set_seed(int(sys.argv[2]))
    loaders = ImageDataLoaders.from_folder(root, valid="validation", item_tfms=Resize(224), device="cpu")
    learner = vision_learner(loaders, "vit_tiny_patch16_224.augreg_in21k_ft_in1k", metrics=accuracy)
    started = time.perf_counter()
    with learner.no_bar():
        learner.fine_tune(3)
        seconds = time.perf_counter() - started
        _, top1 = learner.validate(dl=loaders.test_dl(get_image_files(root / "test"), with_labels=True))
    print(json.dumps({"top1": top1, "seconds": seconds}))
