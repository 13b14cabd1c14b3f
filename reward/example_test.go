package reward_test

import (
	"context"
	"fmt"
	"log"

	"github.com/logitless/logitless/reward"
	"github.com/logitless/logitless/rl"
)

func ExampleParse() {
	rewards, err := reward.Parse("final-answer,contains=0.2")
	if err != nil {
		log.Fatal(err)
	}
	task := rl.Task{Answer: "18"}
	if err := reward.Check(task.Answer, rewards...); err != nil {
		log.Fatal(err)
	}

	samples := []rl.Sample{{Task: task, Text: `9 * 2 = \boxed{18}`}, {Task: task, Text: `18 - 2 = \boxed{16}`}}
	for _, r := range rewards {
		scores, err := r.Score(context.Background(), samples)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Name, r.Weight, scores)
	}
	// Output:
	// final-answer 1 [1 0]
	// contains 0.2 [1 1]
}
