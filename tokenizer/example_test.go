package tokenizer_test

import (
	"fmt"
	"log"
	"slices"

	"github.com/logitless/logitless/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load("testdata/sentencepiece") // or a name such as "HuggingFaceTB/SmolLM2-135M-Instruct"
	if err != nil {
		log.Fatal(err)
	}
	ids, err := tok.Encode("the river")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ids)
	fmt.Println(tok.Decode(ids))
	fmt.Println(tok.Decode(ids, tokenizer.SkipSpecial))
	// Output:
	// [1 367 362 414 361]
	// <s> the river
	// the river
}

func ExampleStream() {
	tok, err := tokenizer.Load("testdata/bytelevel")
	if err != nil {
		log.Fatal(err)
	}
	prompt, _ := tok.Encode("The answer")
	generated, _ := tok.Encode(" is 🙂", tokenizer.Bare)

	stream := tok.NewStream(prompt, tokenizer.SkipSpecial)
	for _, id := range generated {
		fmt.Printf("%q ", stream.Next(id))
	}
	fmt.Printf("%q\n", stream.Flush())
	// Output:
	// " is" " " "" "" "" "🙂" ""
}

func ExampleTokenizer_EncodeChat() {
	tok, err := tokenizer.Load("testdata/bytelevel")
	if err != nil {
		log.Fatal(err)
	}
	chat := []tokenizer.Message{{Role: "user", Content: "What is 12 + 30?"}}
	prompt, err := tok.EncodeChat(chat, tokenizer.ChatOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Decode(prompt))
	// Output:
	// <|im_start|>user
	// What is 12 + 30?<|im_end|>
	// <|im_start|>assistant
}

func ExampleTokenizer_EncodeAfterReply() {
	tok, err := tokenizer.Load("testdata/bytelevel")
	if err != nil {
		log.Fatal(err)
	}
	chat := []tokenizer.Message{{Role: "user", Content: "What is 12 + 30?"}}
	prompt, _ := tok.EncodeChat(chat, tokenizer.ChatOptions{})
	reply, _ := tok.Encode("add(12, 30)<|im_end|>", tokenizer.Bare) // a model would generate these

	result := tokenizer.Message{Role: "tool", Content: "42"}
	more, err := tok.EncodeAfterReply(chat, reply, []tokenizer.Message{result}, tokenizer.ChatOptions{})
	if err != nil {
		log.Fatal(err)
	}
	prompt = slices.Concat(prompt, reply, more)
	chat = append(chat, tokenizer.Message{Role: "assistant", Content: tok.Decode(reply, tokenizer.SkipSpecial)}, result)

	fmt.Println(len(chat), "messages")
	fmt.Println(tok.Decode(prompt))
	// Output:
	// 3 messages
	// <|im_start|>user
	// What is 12 + 30?<|im_end|>
	// <|im_start|>assistant
	// add(12, 30)<|im_end|>
	// <|im_start|>tool
	// 42<|im_end|>
	// <|im_start|>assistant
}
