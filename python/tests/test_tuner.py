import keras
import keras_tuner
import numpy as np
import pytest
import tensorflow as tf
import vramplan
from vramplan.tuner import guard

X, Y = np.zeros((64, 32, 32, 1), "float32"), np.zeros((64, 1), "float32")
MEMORY = "40MiB"


def network(width):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, None, 1)),
            layers.Conv2D(width, 3, activation="relu"),
            layers.GlobalMaxPooling2D(),
            layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse")
    return model


def search_over(widths, folder):
    def hypermodel(hp):
        return network(hp.Choice("width", widths))

    return keras_tuner.GridSearch(hypermodel, objective="loss", directory=folder, project_name="search")


def statuses(tuner):
    return {trial.hyperparameters["width"]: trial.status for trial in tuner.oracle.trials.values()}


def test_a_run_of_oversized_trials_does_not_end_the_search(tmp_path):
    tuner = search_over([600, 700, 800, 900, 4], tmp_path)
    record = guard(tuner, memory=MEMORY)
    tuner.search(X, Y, batch_size=32, verbose=0)
    assert statuses(tuner) == {600: "FAILED", 700: "FAILED", 800: "FAILED", 900: "FAILED", 4: "COMPLETED"}
    assert [values["width"] for values, _ in record.skipped] == [600, 700, 800, 900]
    assert all(report.peak.tensors > report.capacity for _, report in record.skipped)
    assert tuner.get_best_models()[0].layers[0].filters == 4

    resumed = search_over([600, 700, 800, 900, 4], tmp_path)
    guard(resumed, memory=MEMORY)
    assert resumed.oracle.max_consecutive_failed_trials == tuner.oracle.max_consecutive_failed_trials


def test_a_batch_can_be_lowered_instead(tmp_path):
    tuner = search_over([600], tmp_path)
    record = guard(tuner, memory=MEMORY, lower_batch=True)
    steps = []
    tuner.hypermodel.fit(keras_tuner.HyperParameters(), network(600), X, Y, 32, verbose=0, callbacks=[
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    ])  # fmt: skip
    [(_, batch)] = record.lowered
    assert batch == vramplan.largest_batch(network(600), size=32, memory=MEMORY) < 32
    assert len(steps) == -(-64 // batch)


def test_by_default_only_the_sure_bound_prunes(tmp_path):
    floor = vramplan.check(network(64), batch=16, size=32, gpu="t4").peak.tensors
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16).prefetch(1)
    for prune, status in [("certain", "COMPLETED"), ("tight", "FAILED")]:
        tuner = search_over([64], tmp_path / prune)
        guard(tuner, memory=floor + 1, gpu="t4", prune=prune)
        tuner.search(data, verbose=0)
        assert statuses(tuner) == {64: status}


def test_real_failures_still_end_the_search(tmp_path):
    tuner = search_over([1, 2, 3, 4], tmp_path)
    guard(tuner, memory=MEMORY)
    with pytest.raises(RuntimeError, match="consecutive failures"):
        tuner.search(X, Y[:3], verbose=0)


def test_a_wrong_option_is_not_passed_over(tmp_path):
    tuner = search_over([4], tmp_path)
    with pytest.raises(vramplan.Error, match="no card is called"):
        guard(tuner, gpu="rtx3900")
    guard(tuner, gpu="t4", precision="fp12")
    with pytest.raises(keras_tuner.errors.FatalError, match="fp12"):
        tuner.search(X, Y, verbose=0)
