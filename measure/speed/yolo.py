"""Trains YOLO11n with Ultralytics' trainer, for as many epochs as the argument says, on 128 pictures that it makes."""

import os
import sys
import tempfile
from pathlib import Path

from PIL import Image

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
from ultralytics import YOLO  # noqa: E402

root = Path(tempfile.mkdtemp())
for folder in ("images", "labels"):
    (root / folder).mkdir()
for index in range(128):
    Image.new("RGB", (640, 480), (index, 90, 200)).save(root / f"images/{index}.jpg")
    boxes = (f"{box} {0.2 + box / 20} 0.5 0.2 0.3\n" for box in range(1 + index % 9))
    (root / f"labels/{index}.txt").write_text("".join(boxes))
(root / "data.yaml").write_text(f"path: {root}\ntrain: images\nval: images\nnc: 80")
YOLO("yolo11n.yaml").train(data=root / "data.yaml", epochs=int(sys.argv[1]), device=0, plots=False, project=root)
