package main

// With zero weights every token is equally likely, so the loss is ln 50257.
func Example() {
	main()
	// Output: loss 10.825
}
