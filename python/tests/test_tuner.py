import socket
import threading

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
    assert (
        batch
        == vramplan.largest_batch(network(600), size=32, memory=MEMORY, fit_array=[f"{X.nbytes}B", f"{Y.nbytes}B"])
        < 32
    )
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


def fitted(folder, model, *arguments, **keywords):
    """Whether the guard lets one call of `fit` through, and if not, its report."""
    tuner = keras_tuner.RandomSearch(lambda hp: model, objective="loss", directory=folder, overwrite=True)
    record = guard(tuner, memory=keywords.pop("memory", MEMORY))
    try:
        tuner.hypermodel.fit(keras_tuner.HyperParameters(), model, *arguments, epochs=0, verbose=0, **keywords)
    except keras_tuner.errors.FailedTrialError:
        return False, record.skipped[0][1]
    return True, None


def test_the_arrays_of_fit_are_counted(tmp_path):
    large, labels = np.zeros((6000, 32, 32, 1), "float64"), np.zeros((6000, 1), "uint8")
    assert fitted(tmp_path, network(4), large, labels)[0]
    ran, report = fitted(tmp_path, network(4), large, labels, validation_data=(large, labels))
    batch = 32 * (32 * 32 + 1) * 4
    assert not ran and report.json["breakdown"]["inputs"] == 2 * (large.size * 4 + labels.size) + batch
    assert not fitted(tmp_path, network(4), large, labels, validation_split=0.2, memory="20MiB")[0]


def test_the_batch_is_that_of_the_elements(tmp_path):
    data = tf.data.Dataset.from_tensor_slices((X, Y))
    assert fitted(tmp_path, network(600), data.batch(64).rebatch(2))[0]
    zipped = tf.data.Dataset.zip(*(tf.data.Dataset.from_tensor_slices(part).batch(48) for part in (X, Y)))
    ran, report = fitted(tmp_path, network(600), zipped)
    assert not ran and report.json["run"]["batch"] == 48


def test_an_unknown_verdict_runs_with_a_warning(tmp_path):
    class Penalized(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                tape.watch(data[0])
                score = self(data[0])
            return {"loss": tf.reduce_mean(tape.gradient(score, data[0]))}

    model = Penalized([keras.Input((32, 32, 1)), keras.layers.Conv2D(1, 3)])
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="(?s)lets this trial run.*train_step"):
        assert fitted(tmp_path, model, X, Y)[0]


def test_a_distributed_worker_skips_trials_without_ending_the_search(tmp_path, monkeypatch):
    from keras_tuner.src.distribute import oracle_chief

    widths = [600, 700, 800, 900, 4]
    chief = search_over(widths, tmp_path / "chief")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    for name, value in {"ORACLE_IP": "127.0.0.1", "ORACLE_PORT": port, "TUNER_ID": "tuner0"}.items():
        monkeypatch.setenv(f"KERASTUNER_{name}", str(value))
    threading.Thread(target=oracle_chief.start_server, args=(chief.oracle,), daemon=True).start()
    worker = search_over(widths, tmp_path / "worker")
    record = guard(worker, memory=MEMORY)
    worker.search(X, Y, batch_size=32, verbose=0)
    assert len(record.skipped) == 4
    assert statuses(chief) == {600: "STOPPED", 700: "STOPPED", 800: "STOPPED", 900: "STOPPED", 4: "COMPLETED"}
