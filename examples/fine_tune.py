"""Fine-tunes DistilBERT to tell praise from complaint, with Hugging Face's Trainer.

pip install transformers accelerate
python fine_tune.py [MODEL]
"""

import itertools
import sys
import tempfile

import transformers

SUBJECTS = "film", "meal", "hotel", "concert", "book", "service", "journey", "lecture"
VERDICTS = ("dreadful", "dull", "a waste of money", "poor"), ("superb", "a joy", "lovely", "good")


def main(
    name: str = "distilbert/distilbert-base-uncased", epochs: int = 3, rate: float = 5e-5
) -> None:
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    model.compile(backend="tilewright")
    examples = [
        {
            **tokenizer(f"The {subject} was {verdict}.", padding="max_length", max_length=12),
            "label": label,
        }
        for subject, label in itertools.product(SUBJECTS, (0, 1))
        for verdict in VERDICTS[label]
    ]
    taught, held_out = examples[:-16], examples[-16:]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            learning_rate=rate,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=taught)
        trainer.train()
        found = trainer.predict(held_out)
    print(f"{(found.predictions.argmax(1) == found.label_ids).sum()} of {len(held_out)} are right")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) > 1 else main()
