package nccl_test

import (
	"fmt"
	"log"

	"github.com/logitless/logitless/dist/mpi"
	"github.com/logitless/logitless/dist/nccl"
	"github.com/logitless/logitless/ops/cuda"
)

// Each rank of a job on one machine takes the GPU with its own number.
func ExampleOpen() {
	world, err := mpi.Open()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = world.Close() }()
	gpu, err := cuda.Open(cuda.Config{Ordinal: world.Rank()})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = gpu.Close() }()
	group, err := nccl.Open(world, gpu)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = group.Close() }()
	fmt.Printf("rank %d of %d on %v\n", group.Rank(), group.Size(), gpu)
}
