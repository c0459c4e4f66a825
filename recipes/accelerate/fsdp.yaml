# accelerate launch --config_file recipes/accelerate/fsdp.yaml --num_processes 8 recipes/sft_cot.py --config ...
# Weights, gradients and optimiser state split over the GPUs, for a model that does not fit on one.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 2
machine_rank: 0
rdzv_backend: static
same_network: true
use_cpu: false
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_offload_params: false
  # Only the first rank reads the weights.
  fsdp_cpu_ram_efficient_loading: true
  # Whole weights, which stock transformers loads.
  fsdp_state_dict_type: FULL_STATE_DICT
