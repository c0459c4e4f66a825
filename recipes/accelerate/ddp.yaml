# accelerate launch --config_file recipes/accelerate/ddp.yaml --num_processes 4 recipes/sft_cot.py
# A whole copy of the model on each GPU. Precision is left to the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
num_machines: 1
num_processes: 2
machine_rank: 0
rdzv_backend: static
same_network: true
use_cpu: false
