"""Each method's computation in a few lines of stock transformers, one row at a time."""

import torch
import torch.nn.functional as F


def latent_logits(model, ids, latent, kind):
    """(positions, vocabulary). The row grows by a position at a time."""
    embed, inputs = model.get_input_embeddings(), []
    for token in ids:
        if token != latent or kind == "pause":
            inputs.append(embed(torch.tensor([token]))[0])
            continue
        before = model(inputs_embeds=torch.stack(inputs)[None], output_hidden_states=True)
        probabilities = before.logits[0, -1].softmax(-1)
        mean = sum(
            weight * row for weight, row in zip(probabilities, embed(torch.arange(len(probabilities))), strict=True)
        )
        inputs.append(before.hidden_states[-1][0, -1] if kind == "hidden" else mean)
    return model(inputs_embeds=torch.stack(inputs)[None]).logits[0]


def looped_logits(model, ids, blocks, loops):
    body = model.transformer
    state = (body.wte(torch.tensor(ids)) + body.wpe(torch.arange(len(ids))))[None]
    causal = torch.full((len(ids), len(ids)), -torch.inf).triu(1)[None, None]
    for block in list(body.h[:blocks]) * loops:
        state = block(state, attention_mask=causal)
    return model.lm_head(body.ln_f(state))[0]


def mean_loss(logits_of, rows):
    """Over the completions' tokens of some (prompt, completion) ids."""
    losses = [
        F.cross_entropy(logits_of(prompt + written[:-1])[len(prompt) - 1 :], torch.tensor(written), reduction="none")
        for prompt, written in rows
    ]
    return torch.cat(losses).mean()


def robust_weights(logits, written, below, span):
    """Of one completion's tokens, from the logits that predict them."""
    odds = logits.detach().softmax(-1).tolist()
    pairs = [(each[token], max(each)) for each, token in zip(odds, written, strict=True)]
    beliefs = [(1 + below * top) * p / (p + below * top**2) for p, top in pairs]
    return [belief * min([1, *beliefs[max(0, at - span) : at]]) for at, belief in enumerate(beliefs)]


def greedy(logits_of, prompt, count, end):
    ids = list(prompt)
    while len(ids) < len(prompt) + count and (token := int(logits_of(ids)[-1].argmax())) != end:
        ids.append(token)
    return ids[len(prompt) :]
