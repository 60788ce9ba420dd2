# Two CPU processes on one machine. `--cpu` starts only one without MPI, so this borrows the GPU launcher.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
use_cpu: false
