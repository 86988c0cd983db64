"""The names that the README, manual and notebooks of release 0.1.0 show. None may change."""

import dataclasses
import inspect
import pkgutil

import pytest
import typer

from qcnb.cli import app

READ_OPTIONS = "control names unit y_axis keep leave_out skip_unusable"
DESIGN = "repeats seed test permutations oahi_cutoff"

# Each module's names, and the keywords that were documented for each.
NAMES = {
    "qcnb": {
        "InputError": "",
        "read_image": "path",
        "read_landmarks": "path",
        "read_cohort": f"path {READ_OPTIONS}",
        "check_cohort": f"path {READ_OPTIONS}",
        "demo_cohort": "controls cases effect seed",
        "demo_study": "effect seed",
        "register": "reference_image subject_image reference_landmarks subject_landmarks",
        "register_cohort": "cohort reference output overwrite jobs scheduler",
        "save_study": "study path overwrite",
        "open_study": "path",
        "evaluate": f"study model {DESIGN}",
        "compare": f"study models covariates {DESIGN}",
        "train": "study model seed oahi_cutoff",
        "predict": "model",
        "save_model": "model path overwrite",
        "open_model": "path",
    },
    "qcnb.geometry": {
        "GridMesh": "shape cell origin",
        "beltrami_coefficient": "",
        "jacobian": "",
        "linear_beltrami_solver": "boundary sliding landmarks",
        "fit_similarity": "",
        "procrustes": "",
        "rms_radius": "",
        "as_complex": "",
    },
    "qcnb.registration": {
        "Settings": "method intensity_weight size_weight max_mu cells_per_radius",
        "splitting_iterates": "",
    },
    "qcnb.cohort": {
        "SCHEMES": "",
        "write_demo": "controls cases effect seed",
        "cohort_of_one": "film points subject mm_per_pixel",
    },
    "qcnb.study": {"subject_map": "", "choose_reference": "seed", "scored": "", "covariates": ""},
    "qcnb.models": {
        "for_sklearn": "study model",
        "Tuner": "study",
        "measurements": "",
        "difference_map": "permutations seed",
        "weight_map": "",
        "explain": "",
        "register_for": "",
        "window_vertices": "w",
        "deformation_index": "alpha",
        "bagged_t": "",
    },
    "qcnb.models.estimators": {
        "Windows": "w",
        "DeformationIndex": "alpha",
        "BaggedTTest": "k",
        "DistanceThreshold": "",
    },
    "qcnb.models.field": {"FieldClassifier": ""},
    "qcnb.figures": {
        "subject_figure": "view",
        "write_report": "study comparison path overwrite",
        **{
            f"{topic}_figure": ""
            for topic in ("models", "roc", "scores", "difference", "selection", "weight", "quality")
        },
    },
    "qcnb.app": dict.fromkeys(
        [
            *(f"{tab}Panel" for tab in ("Data", "Subjects", "Tune", "Compare", "Patient")),
            *("Dashboard", "PointEditor"),
        ],
        "",
    ),
    "qcnb.app.lessons": dict.fromkeys(
        [
            *("ellipses", "gallery", "rebuild", "fold", "morph", "drag", "spline", "intensity"),
            *("splitting", "pose", "fields", "index", "distances", "cut", "leak"),
        ],
        "",
    ),
    "qcnb.cardiac": {
        "make_heart": "seed spacing_mm",
        "simulate": "c_myo c_lv c_rv rotation_deg",
        "measure_ecg": "sampling_hz",
        "estimate_diffusivity": "qrs_ms axis_deg rotation_deg noise_ms noise_deg",
        "simulate_runs": "beats",
        "read_runs": "",
        "training_set": "",
        "make_regressor": "degree",
        "leave_one_heart_out": "normalised",
        "bin_uncertainty": "bins",
    },
    "qcnb.cardiac.lessons": {
        "activation": "",
        "calibration": "",
        "surfaces": "",
        "median_beat": "synthetic",
        "estimation": "qrs_ms axis_deg",
    },
}

ATTRIBUTES = {
    "qcnb.geometry.GridMesh": "vertices cell",
    "qcnb.registration.QuasiConformalMap": "mu to_subject to_reference warp relaxed residuals "
    "max_mu folds mesh displacement",
    "qcnb.cohort.Cohort": "subjects landmarks notes __len__ __getitem__",
    "qcnb.cohort.Subject": "id film points group",
    "qcnb.cohort.Problem": "subject fatal message",
    "qcnb.models.Evaluation": "accuracy balanced_accuracy sensitivity specificity auc intervals "
    "subjects roc scores is_case formatted",
    "qcnb.models.Comparison": "summary differences covariates verdict notes study __getitem__",
    "qcnb.models.Tuner": "at surface optimum",
    "qcnb.cardiac.Beat": "qrs_ms axis_deg activation_ms ecg recording",
    "qcnb.cardiac.Measurement": "qrs_ms axis_deg",
    "qcnb.cardiac.Estimate": "c_myo c_lv c_rv rotation_deg ranges beat reached verdict",
}

READ_FLAGS = "control names scheme unit y-axis keep leave-out skip-unusable"
PAPER_FLAGS = "model oahi-cutoff seed w alpha k rho index overwrite"
FLAGS = {
    "dashboard": f"{READ_FLAGS} port no-browser",
    "lab": "port no-browser",
    "demo": "controls cases effect seed",
    "check": f"{READ_FLAGS} contact-sheet overwrite",
    "register": f"{READ_FLAGS} output reference random-reference method max-mu jobs scheduler "
    "overwrite",
    "evaluate": f"{PAPER_FLAGS} json report scores repeats test permutations covariate",
    "train": f"{PAPER_FLAGS} output",
    "predict": f"{READ_FLAGS} output overwrite",
    "ecg": "sampling-hz heart rotation json",
}


@pytest.mark.parametrize("module", NAMES)
def test_released_names_exist_with_their_keywords(module):
    for name, keywords in NAMES[module].items():
        target = pkgutil.resolve_name(f"{module}:{name}")
        if keywords:
            parameters = inspect.signature(target).parameters
            missing = set(keywords.split()) - set(parameters)
            if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
                missing -= set(READ_OPTIONS.split())
            assert not missing, name


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_released_attributes_exist(path):
    module, _, name = path.rpartition(".")
    target = pkgutil.resolve_name(f"{module}:{name}")
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    assert set(ATTRIBUTES[path].split()) <= {*dir(target), *(field.name for field in fields)}


@pytest.mark.parametrize("name", FLAGS)
def test_released_flags_exist(name):
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= flags
