"""Names for a random graph that a pretrained model is to read.

After a space, each first name is a single token of GPT-2, Pythia and SmolLM2, which is what the lens can follow.
"""

from dataclasses import replace

from hf_cot.data.graph import Graph

_FIRST_NAMES = """
Anna Bob Clara David Emma Frank Grace Henry Jane Jack Kate Luke Mary Nick Alice Paul Rose Sam Sarah Tom Adam Amy Ben
Carl Dan Emily Eric George Helen Ian James Julia Kevin Laura Lisa Mark Martin Nancy Oscar Peter Rachel Ruth Simon Susan
Tim Victor Walter Alan Albert Andrew Anne Arthur Barbara Brian Bruce Carol Charles Chris Daniel Diana Donald Edward
Elizabeth Fred Gary Hannah Harry Isaac Jacob Jason Jean Jennifer Jim Joan Joe John Joseph Karen Leo Linda Louis Lucy
Margaret Maria Matthew Max Michael Mike Oliver Patrick Philip Richard Robert Roger Ryan Scott Stephen Steve Thomas
William
"""
_TIES = """
boss friend teacher doctor neighbour coach lawyer rival student partner tenant driver editor agent cook nurse guest host
client tutor
"""
PEOPLE, TIES = _FIRST_NAMES.split(), _TIES.split()


def as_people(graph: Graph) -> Graph:
    """The same facts. Ties are drawn at random, so no model can know one beforehand."""
    return replace(
        graph, entity_names=PEOPLE[: len(graph.entity_names)], relation_names=TIES[: len(graph.relation_names)]
    )
