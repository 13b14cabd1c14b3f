"""Checks that transformers, with a folder's tokenizer and template, gives a known reply."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer


def main(folder: str, question: str, want: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}],
        add_generation_prompt=True,
        return_tensors="pt",
        return_dict=True,
    )
    model = AutoModelForCausalLM.from_pretrained(folder)
    ids = model.generate(**prompt, max_new_tokens=32, do_sample=False)[0]
    reply = ids[prompt["input_ids"].shape[1] :]
    assert len(reply) < 32, "the model did not stop"
    got = tokenizer.decode(reply, skip_special_tokens=True)
    assert got and got == want, (got, want)
    print(f"transformers replies {got!r} too.")


if __name__ == "__main__":
    main(*sys.argv[1:])
