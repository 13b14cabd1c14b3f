// Package tokenizer turns text and chats into the token ids of a published model, and ids back into text.
//
// [Load] reads a model's tokenizer.json and the files beside it. It takes the two kinds of byte-pair encoding that
// decoder models use: the byte-level kind (GPT-2, SmolLM2, Qwen, Llama 3) and the SentencePiece kind (Llama 2,
// Mistral). The ids are those of Hugging Face's tokenizers library. A file with any other part is refused, with the
// part's name.
//
// A special token, such as <|im_end|>, marks structure and is not text. [Tokenizer.Encode] reads its name in a text as
// the token. [Tokenizer.EncodeChat] does not do so inside a message, so a message cannot end its own turn.
//
// See docs/tokenizer.md for the files, the limits and the differences from transformers.
package tokenizer
