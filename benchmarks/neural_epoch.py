"""One training epoch on taxi, here and in the `easy-tpp` package, in one process.

    pip install --no-deps --target peer easy-tpp omegaconf antlr4-python3-runtime==4.9.3 pyyaml
    PYTHONPATH=peer python benchmarks/neural_epoch.py [batch size]

Both sides have 32 hidden units, no dropout, one thread and the same batch size: by default 256,
which is easy-tpp's. An epoch includes making the batches. The figure is the least CPU time of five,
taken in turns. NHP is the same architecture on both sides. Our other models are larger than their
namesakes: RMTPP has a GRU for a plain RNN, and IntensityFree a mixture for each type.
"""

import sys
import time
import warnings

import numpy as np
import pyro
import torch
from easy_tpp.config_factory import DataSpecConfig, ModelConfig
from easy_tpp.model import BaseModel
from easy_tpp.preprocess import EventTokenizer, TPPDataset, get_data_loader
from neural_data import read_splits

import bayestpp as tpp
from bayestpp.inference.engine.scope import unvalidated
from bayestpp.inference.neural_guides import HeadSpace
from bayestpp.inference.neural_training import Trainer

BATCH, HIDDEN = int((sys.argv[1:] or [256])[0]), 32
MODELS = {
    "rmtpp": "RMTPP",
    "thp": "THP",
    "sahp": "SAHP",
    "nhp": "NHP",
    "intensity_free": "IntensityFree",
}


def our_epoch(name, data):
    encoder = type(tpp.create_model(name).encoder)(HIDDEN)
    model = tpp.create_model(name, data=data, encoder=encoder, batch_size=BATCH, dropout=0.0)
    windows, head = model.windows(data), torch.zeros(HeadSpace(model).size)
    trainer = Trainer(model, windows, windows, head, np.random.default_rng(0))

    def epoch():
        with unvalidated():
            for _ in range(trainer.epoch):
                trainer.step()

    return epoch


def their_epoch(name, data):
    columns = {
        "time_seqs": [x.time_points.tolist() for x in data],
        "time_delta_seqs": [np.diff(x.time_points, prepend=0.0).tolist() for x in data],
        "type_seqs": [x.event_types.tolist() for x in data],
    }
    sides = {"padding_side": "right", "truncation_side": "right"}
    spec = DataSpecConfig(num_event_types=data.D, pad_token_id=data.D, **sides)
    loader = get_data_loader(
        TPPDataset(columns), "torch", EventTokenizer(spec), batch_size=BATCH, shuffle=True
    )
    config = ModelConfig(
        model_id=MODELS[name],
        hidden_size=HIDDEN,
        num_event_types=data.D,
        num_event_types_pad=data.D + 1,
        event_pad_index=data.D,
        model_specs={"num_mix_components": tpp.MixtureHead().components},
    )
    config.mean_log_inter_time, config.std_log_inter_time = 0.0, 1.0
    model = BaseModel.generate_model_from_config(config)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

    def epoch():
        for batch in loader:
            loss, events = model.loglike_loss(**batch)
            optimiser.zero_grad()
            (loss / events).backward()
            optimiser.step()

    return epoch


def seconds(epoch):
    start = time.process_time()
    epoch()
    return time.process_time() - start


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    data = read_splits("taxi")["train"]
    print("| Model | easy-tpp, s | bayestpp, s | Speed-up |\n|---|---|---|---|")
    for name, label in MODELS.items():
        with pyro.get_param_store().scope():
            epochs = their_epoch(name, data), our_epoch(name, data)
            theirs, ours = np.min([[seconds(x) for x in epochs] for _ in range(5)], 0)
        print(f"| {label} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
