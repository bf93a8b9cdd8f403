"""What a record holds, in words."""

from BiometricNavLib.procedure.time_axes import TimeAxes


def holdings(axes: TimeAxes) -> str:
    record = axes.record
    counts = {
        ("echo", "echoes"): len(record.echoes),
        ("readout", "readouts"): len(record.readouts),
        ("scanner image", "scanner images"): len(record.images),
        ("version of an object", "versions of objects"): len(axes.kept()),
        ("transform", "transforms"): len(axes.links()),
    }
    return ", ".join(f"{count:,} {names[count > 1]}" for names, count in counts.items() if count) or "nothing"
