"""The README.md of an exported model."""

import json
import textwrap

from plantflow.evaluation.headline import describe_exported_model
from plantflow.inference.config import ModelConfig

_GENERATED_WARNING = "\n**It was trained on generated images, and cannot diagnose real leaves.**\n"


def format_model_card(config: ModelConfig) -> str:
    about = config.about
    scores, ((name, experiment),) = about["cross_validation"], about["experiment"].items()
    class_lines = [
        f"    {label!r}: {counts['photos']} images in {counts['groups']} groups"
        for label, counts in about["classes"].items()
    ]
    plugin_lines = [
        "\n## Plug-ins\n",
        "Prediction needs this code. Install a package as usual. Files are copied to `plugins` in "
        "this directory, and run only if you pass `--plugins THIS_DIRECTORY/plugins`.\n",
        *(f"    {plugin.name}: {plugin.source}" for plugin in config.plugins),
    ]
    lines = [
        "# Leaf classifier",
        _GENERATED_WARNING if scores["generated"] else "",
        f"Exported by plantflow {about['plantflow']} from the experiment `{name}`, trained on all "
        f"images. Format {config.format}. To use it: "
        "`plantflow predict IMAGES --model THIS_DIRECTORY`.",
        *(plugin_lines if config.plugins else ()),
        "\n## Classes\n",
        *class_lines,
        "\n## Score\n",
        f"Cross-validated mean recall of the classes: {scores['aca']:.1%} (95% interval "
        f"{scores['aca_low']:.1%} to {scores['aca_high']:.1%}). That holds for images taken like "
        "these. Another camera, background or season can lower it substantially.",
        *describe_exported_model(scores),
        "\n## Limits\n",
        "It knows only these classes, and assigns one of them to a leaf with another disease. An "
        "image far from all training images gets the status `unknown`. Confidence is calibrated "
        "for the class frequencies above. The directory holds features of training images, but no "
        "image. The licences of the images and of any pretrained network may extend to it.",
        "\n## Settings\n",
        textwrap.indent(json.dumps(experiment, indent=2), "    "),
    ]
    return "\n".join(lines) + "\n"
