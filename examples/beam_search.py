"""A beam search over a table of bigrams, which stops once its best sequence has ended."""

from typing import Any

import numpy as np

import anabranch as ab
import anabranch.numpy as anp

WORDS = ["<end>", "<start>", "the", "a", "river", "stream", "forks", "rejoins"]
END, START, WIDTH, MAX_LENGTH = 0, 1, 3, 50


@ab.jit
def search(log_odds: ab.Array) -> Any:
    def unfinished(state: Any) -> Any:
        beams, _ = state
        return (beams[0, -1] != END) & (beams.shape[1] < MAX_LENGTH)

    def extend(state: Any) -> Any:
        beams, scores = state
        scores, best = anp.top_k((scores[:, None] + log_odds[beams[:, -1]]).ravel(), WIDTH)
        words = (best % len(WORDS))[:, None]
        return anp.concatenate([beams[best // len(WORDS)], words], axis=1), scores

    start = anp.full((WIDTH, 1), START), anp.full(WIDTH, -np.inf).at[0].set(0)
    return ab.while_loop(unfinished, extend, start)[0][0]


if __name__ == "__main__":
    odds = np.full((len(WORDS), len(WORDS)), 1e-6)
    odds[START, [2, 3]] = 0.6, 0.4
    odds[2, [4, 5]] = 0.5, 0.5
    odds[3, 5] = odds[4, 6] = odds[5, 7] = odds[[END, 6, 7], END] = 1
    sentence = " ".join(WORDS[word] for word in search(np.log(odds))[1:-1])
    print(sentence)
    # Greedy decoding would have started with "the".
    assert sentence == "a stream rejoins"
