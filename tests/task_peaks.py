"""How many of our tasks a simulated node ran at once."""

from collections import Counter

from pve_steward.simulator import presets


def watch_peaks(sim):
    peaks, start = Counter(), sim.tasks.start

    def watched(node, *arguments, **named):
        task = start(node, *arguments, **named)
        ours = [each for each in sim.tasks.running() if (each.node, each.user) == (node, presets.TOKEN_ID)]
        peaks[node] = max(peaks[node], len(ours))
        return task

    sim.tasks.start = watched
    return peaks
