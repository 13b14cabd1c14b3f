package mpi_test

import (
	"fmt"
	"log"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/dist/mpi"
)

// The same program runs alone and under mpirun.
func Example() {
	group := dist.Alone()
	if mpi.Launched() {
		world, err := mpi.Open()
		if err != nil {
			log.Fatal(err)
		}
		defer func() { _ = world.Close() }()
		group = world
	}
	sums, err := dist.Sum(group, 1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ranks:", sums[0])
	// Output: ranks: 1
}
