"""Train the stored runs with backbones anew, as `write.py` does the others. It needs the extra."""

import runpy
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from write import HOME, TINY, nnfit, shrink_inputs, strip, write_data

BUILDERS = runpy.run_path(str(HOME.parents[1] / "pretrained" / "conftest.py"))
INPUTS = {"images": "shapes", "text": "text.csv"}


def main():
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        BUILDERS["save_timm"](Path("images"), "vit")
        BUILDERS["save_transformer"](Path("text"), "bert")
        runs = {f"{kind}-{n}": (kind, n) for kind in INPUTS for n in (0, 1)}
        for name, (kind, layers) in runs.items():
            data = f"data={kind} data.path={INPUTS[kind]} hydra.run.dir={name}"
            model = f"model=pretrained model.backbone={kind} model.finetune={layers}"
            nnfit("train", *f"{data} {model} {TINY} trainer.record=false".split())
        shrink_inputs()
        for name, (kind, _) in runs.items():
            nnfit("predict", f"run={name}", f"input={INPUTS[kind]}", f"output={name}.expected.csv")
        strip()
        unused = shutil.ignore_patterns(*INPUTS, "table.csv", "r*ings.csv")
        shutil.rmtree(home := HOME.with_name(f"{HOME.name}-pretrained"), ignore_errors=True)
        shutil.copytree(scratch, home, ignore=unused)


if __name__ == "__main__":
    main()
