# Two machines with four GPUs each, and a file system that they share. Run only on CPUs so far.
# On each: accelerate launch --config_file THIS --machine_rank 0|1 --main_process_ip ADDRESS_OF_RANK_0 ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8  # in all
gpu_ids: all
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # `laf train` chooses bf16 where the GPU has it
