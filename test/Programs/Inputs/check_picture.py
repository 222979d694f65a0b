"""check_picture.py SVG FILE REQUEST HEAD: the picture holds exactly the blocks of the mask."""

import re
import sys
from xml.etree import ElementTree

import numpy as np
from safetensors.numpy import load_file

picture, path, request, head = sys.argv[1:]
mask = load_file(path)["mask"][int(request), int(head)]
drawn = np.zeros_like(mask)
runs = ElementTree.parse(picture).find(".//{*}path").get("d")
for column, row, length in re.findall(r"M(\d+) (\d+)\.5h(\d+)", runs):
    drawn[int(row), int(column) :][: int(length)] = 1
assert mask.any()
assert np.array_equal(drawn, mask)
