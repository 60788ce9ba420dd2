# Several GPUs in one machine. Set num_processes to their number. Run only on CPUs so far.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
gpu_ids: all
mixed_precision: "no"  # `laf train` chooses bf16 where the GPU has it
