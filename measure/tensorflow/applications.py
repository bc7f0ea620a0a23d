"""Times `vramplan.check` on a deepest member of each family of keras.applications, once it has been built."""

import argparse
import os

from zoo import load_keras

FAMILIES = (
    "ConvNeXtBase DenseNet201 EfficientNetB7 EfficientNetV2L InceptionResNetV2 InceptionV3 MobileNet MobileNetV2 "
    "MobileNetV3Large NASNetLarge ResNet152 ResNet152V2 VGG19 Xception"
).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FAMILIES, metavar="NAME")
    names, keras = parser.parse_args().names, load_keras(3)
    import vramplan

    print("| Model | Verdict | CPU seconds in Python | In the program |\n| --- | --- | --- | --- |")
    for name in names:
        keras.backend.clear_session()
        model = getattr(keras.applications, name)(weights=None)
        size = 224 if None in model.inputs[0].shape[1:] else None
        before = os.times()
        verdict = vramplan.check(model, batch=8, size=size, gpu="a100-80gb").verdict
        spent = [after - earlier for after, earlier in zip(os.times(), before, strict=True)]
        print(f"| {name} | {verdict} | {sum(spent[:2]):.2f} | {sum(spent[2:4]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
