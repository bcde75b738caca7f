"""Histograms, trends, pivot tables and contrasts."""

from tests.snapshots.pinning import signatures


def test_signatures(pin, datasets):
    pin.at_least(signatures(datasets["odd"], "histogram trend pivot contrast"))


def test_frames(pin, datasets):
    ds, some = datasets["typed"], {"where": "size > 45", "fraction": 0.2, "seed": 1}
    results = {
        "histogram": ds.histogram("loss", bins=8, **some),
        "trend": ds.trend("at", "median", "wait", every="1q", **some),
        "pivot": ds.pivot("count", rows="region", columns="churned", **some),
        "contrast": ds.contrast("spend > 120"),
    }
    pin({name: result.to_frame() for name, result in results.items()})
