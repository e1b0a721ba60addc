"""The report's sentences, generated from the resolved settings and the scores."""

import json
import math
from typing import Any

from plantflow.evaluation.headline import describe_exported_model
from plantflow.features.backbone import SHORT_NAMES
from plantflow.report.results import ReportData

_SIGNIFICANCE_LEVEL = 0.05
_NETWORK_ALIASES = {full: short for short, (full, _) in SHORT_NAMES.items()}
_RESOLVED_OPTIONS = {"sha256", "weights"}


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}" if math.isfinite(fraction) else "–"


def format_points(difference: float) -> str:
    return f"{100 * difference:+z.1f}".replace("-", "−") if math.isfinite(difference) else "–"


def format_p_value(p: float) -> str:
    return "–" if not math.isfinite(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def describe_baseline_comparison(report: ReportData) -> str:
    """Return a sentence that compares the selected experiment with the baseline."""
    selected, experiments = report.selected_experiment, report.successful_experiments
    baseline = experiments.experiment.iloc[0]
    if len(experiments) == 1:
        return "It is the only experiment with scores, so there is nothing to compare it with."
    if selected.experiment == baseline:
        return "It is the baseline: no other experiment did better on the validation images."
    baseline_title = "the baseline" if baseline == "baseline" else f"the baseline, {baseline}"
    difference = f"{format_points(selected.difference)} points a fold"
    if not math.isfinite(selected.p):
        return f"Against {baseline_title} ({difference}), one fold cannot show a difference."
    conclusion = "better" if selected.difference > 0 else "worse"
    conclusion = (
        f"really {conclusion}" if selected.p < _SIGNIFICANCE_LEVEL else "not shown to be better"
    )
    p_value = format_p_value(selected.p)
    return f"It is {conclusion} than {baseline_title} ({difference}; corrected p {p_value})."


def describe_factor(factor: str, experiment: dict[str, Any]) -> str:
    """Return a short phrase for `experiment[factor]`: its preprocess, balance or model."""
    setting = experiment[factor]
    if factor == "preprocess":
        return f"{setting} images"
    if factor == "balance":
        ((name, options),) = setting.items()
        target_suffix = f" to {options['share']:.0%}" if options.get("share", 1) < 1 else ""
        return "no balancing" if name == "none" else f"balancing by {name}{target_suffix}"
    classifier = next(iter(setting["classifier"] or [None]))
    if "finetune" in setting:
        features = f"fine-tuned {_NETWORK_ALIASES.get(setting['finetune'], setting['finetune'])}"
    else:
        names = [
            options.get("network", name)
            for spec in setting["features"]
            for name, options in spec.items()
        ]
        features = " + ".join(_NETWORK_ALIASES.get(name, name) for name in names)
    return f"the {classifier} classifier on {features} features" if classifier else features


def _format_methods(methods: list[dict[str, Any]]) -> str:
    descriptions = [
        f"{name} ({_format_options(options)})" if options else name
        for spec in methods
        for name, options in spec.items()
    ]
    return ", ".join(descriptions)


def _format_options(options: dict[str, Any]) -> str:
    explicit_options = {
        k: v for k, v in options.items() if v is not None and k not in _RESOLVED_OPTIONS
    }
    return ", ".join(f"{k} {json.dumps(v)}".replace('"', "") for k, v in explicit_options.items())


def describe_methods(report: ReportData) -> str:
    """Return the methods paragraph for a paper."""
    selected_name, images = report.selected_experiment.experiment, report.usable_images
    experiment, split = report.params["experiments"][selected_name], report.params["split"]
    model, chain = experiment["model"], report.params["preprocess"][experiment["preprocess"]]
    fold_count = report.predictions.fold.nunique()
    split_counts = report.predictions[
        report.predictions.experiment == selected_name
    ].part.value_counts()
    percentages = [
        f"{split_counts.get(name, 0) / fold_count / len(images):.0%}"
        for name in ("validation", "test")
    ]
    design = (
        "the collection's own train and test directories"
        if split["given"]
        else f"{fold_count} fold{'s' * (fold_count > 1)} of a stratified, grouped "
        f"{split['folds']}-fold cross-validation"
    )
    if "finetune" in model:
        settings = {key: value for key, value in model.items() if key != "classifier"}
        fit_description = (
            f"A pretrained network was fine-tuned ({_format_options(settings)}), and the epoch "
            "with the lowest validation loss was kept."
        )
    else:
        clauses = [f"Features were {_format_methods(model['features'])}"]
        if model["lesions"]:
            clauses.append(f"of lesions found by ΔE ({_format_options(model['lesions'])})")
        if model["select"]:
            clauses.append(f"reduced by {_format_methods(model['select'])}")
        fit_description = (
            f"{', '.join(clauses)}. Once scored on the validation part, the classifier was "
            "refitted with it."
        )
    aca, low, high = (
        format_percent(report.headline[key]) for key in ("aca", "aca_low", "aca_high")
    )
    image_kind = "generated images" if report.headline["generated"] else "images"
    sentences = [
        f"We used {len(images)} {image_kind} "
        f"of {len(report.class_names)} classes in {images.group.nunique()} groups, scaled to "
        f"{report.params['data']['size']} px on the shorter side.",
        f"Scores come from {design} (seed {split['seed']}), with {percentages[0]} of the images "
        f"for validation and {percentages[1]} for testing; no group was divided.",
        "Images without a group id were grouped with their mutual nearest neighbors in color and "
        "texture."
        if report.audit["inferred_group_images"]
        else "",
        f"Of {len(report.summary)} experiments, {selected_name} had the best validation ACA "
        "(the mean of the classes' recalls).",
        f"Its preprocessing was {_format_methods(chain) or 'none'}, and its balancing, fitted "
        f"within each fold, was {_format_methods([experiment['balance']])}.",
        fit_description,
        f"The classifier was {_format_methods([model['classifier']])}."
        if model["classifier"]
        else "",
        f"The reported ACA of {aca}% (95% interval {low} to {high}) pools each "
        "fold's test predictions by the experiment that won that fold's validation part.",
        *describe_exported_model(report.headline),
        "Intervals combine Wilson intervals on each class's effective number of groups.",
        "Experiments were compared by the corrected resampled t-test with Holm's adjustment."
        if len(report.successful_experiments) > 1 and fold_count > 1
        else "",
    ]
    return " ".join(filter(None, sentences))
