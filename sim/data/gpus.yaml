format: 1

devices:
  - name: h100-sxm
    aliases: [h100]
    datasheet: {memory_gib: 79.19, memory_bandwidth: 3350GB/s, bf16_tflops: 989.5, fp8_tflops: 1979, pcie: 64GB/s, gpu_link: 450GB/s}
  - name: h200-sxm
    aliases: [h200]
    datasheet: {memory_gib: 139.8, memory_bandwidth: 4800GB/s, bf16_tflops: 989.5, fp8_tflops: 1979, pcie: 64GB/s, gpu_link: 450GB/s}
  - name: rtx-4090
    datasheet: {memory_gib: 23.516, memory_bandwidth: 1008GB/s, bf16_tflops: 165.2, fp8_tflops: 330.3, pcie: 32GB/s}
  - name: rtx-pro-6000
    datasheet: {memory_gib: 94.97, memory_bandwidth: 1597GB/s, bf16_tflops: 467.8, fp8_tflops: 935.6, fp4_tflops: 1871.2, pcie: 64GB/s}
