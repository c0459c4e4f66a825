"""Names for a random graph that a pretrained model is to read.

After a space, each first name is a single token of GPT-2, Pythia and SmolLM2, which is what the lens can follow.
"""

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
FIRST_NAMES, TIES = _FIRST_NAMES.split(), _TIES.split()
