"""The edges between a model's heads and MLPs: their graph, their attribution scores, and circuits made of them."""
