import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])  # python serve.py model.onnx cat.jpg dog.png
how = json.loads(session.get_modelmeta().custom_metadata_map.get("serving") or sys.exit("Use `cropmill predict`."))
for path in sys.argv[2:]:
    image = Image.open(path, formats=["JPEG", "PNG", "WEBP", "BMP", "GIF"])
    if ";16" in str(image.tile) or image.convert("RGBA").getextrema()[3][0] < 255:
        sys.exit(f"{path} has 16-bit or transparent pixels. Use `cropmill predict`.")
    image = (ImageOps.exif_transpose(image) if how["exif"] else image).convert("RGB")
    size = np.maximum(how["resize"], how["keep_shape"] * np.flip(how["resize"]) * image.size // image.size[::-1])
    image = image.resize(size, how["filter"]).crop([*(at := np.rint((size - how["crop"]) / 2)), *at + how["crop"]])
    pixels = np.atleast_3d(image.convert(how["mode"]))[..., how["order"]] * how["scale"] + how["offset"]
    logits = session.run(None, {"images": np.float32(pixels).transpose(2, 0, 1)[None]})[0][0]
    print(path, *np.array(how["classes"])[logits >= how["cutoffs"] if how["cutoffs"] else [logits.argmax()]], sep="\t")
