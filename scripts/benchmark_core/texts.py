"""What the generations say: passages in a seeded order, with fresh numbers for each `§`."""

import random
import re
from collections.abc import Iterator, Sequence

PROSE = (
    "Okay, the user wants to know why the nightly export slowed down after release §.",
    "Wait, that can't be right: if x < § and y > §, the loop would never have been entered.",
    'The log says "connection reset by peer", but only for requests that carry a body.',
    "Let me reconsider. A cheaper approach is to sort the intervals first, then merge neighbours.",
    "So the area is \\(\\frac{1}{2} \\cdot § \\cdot h\\), which gives h ≈ §.§ cm.",
    "Hmm, maybe I should double-check the boundary case where the list is empty.",
    "**Step §:** compare both invoices line by line, and note every difference in tax or currency.",
    "Photosynthesis stores energy as glucose, whereas respiration releases it inside mitochondria.",
    "The treaty was ratified reluctantly; historians still argue about who gained most from it.",
    "Alternatively, we could wrap the value in `Optional<String>` and let the caller decide.",
    'She wrote, "Don\'t wait for me," and the ferry left the harbour twenty minutes late.',
    "Checklist:\n- back up the database ✅\n- rotate the keys\n- tell the on-call engineer 🧑‍💻",
    "| Region | Orders | Change |\n|---|---|---|\n| North | § | +§% |\n| South | § | −§% |",
    "That matches what I found earlier, so the remaining question is how to explain it simply.",
)
CODE = (
    'def load(path: str) -> dict:\n    """Read the settings."""\n    with open(path) as file:\n'
    "        return json.load(file)",
    '<div class="card">\n  <a href="/orders/§">Open the order</a>\n</div>',
    'for (int i = 0; i < §; ++i) {\n    std::cout << names[i] << "\\n";\n}',
    '{"id": §, "tags": ["urgent", "billing"], "path": "C:\\\\data\\\\report.csv"}',
    "SELECT customer, SUM(total) FROM invoices WHERE paid <> 0 GROUP BY customer LIMIT §;",
)
SCRIPTS = (
    "我们先检查第§个条件，然后再比较两种方案的成本。",
    "この関数は空の配列を受け取ると例外を投げるので、先に確認しましょう。",
    "Сначала проверим, сходится ли ряд, а затем оценим погрешность.",
    "배송이 늦어져서 죄송합니다. 내일 아침까지 도착할 예정입니다.",
    "يجب أن نتحقق من النتيجة قبل إرسال التقرير.",
    "कृपया फ़ाइल को दोबारा खोलें।",
    "Größere Änderungen prüfen wir später; déjà vu, ¿verdad? Tiếng Việt cũng được.",
    "Shipped 🎉 and the tests pass 👍🏽, though the cache is melting 🫠 in 🇯🇵.",
)

# The first is mostly English, as a model's output is. In the second, split characters are common.
USUAL = (*PROSE, *CODE, *SCRIPTS)
MULTILINGUAL = (
    *SCRIPTS,
    "พรุ่งนี้ฝนอาจจะตก อย่าลืมพกร่มไปด้วย",
    "Η απόδειξη ισχύει για κάθε ε > 0.",
    "அடுத்த ரயில் எப்போது வரும்?",
    "鬱蒼とした森で麒麟に遭った 🦒🌲",
    'המשתמש כתב "תודה" ויצא.',
    "∀x ∈ ℝ: ⌊x⌋ ≤ x < ⌊x⌋ + 1 🧮",
    "Family trip 👨‍👩‍👧‍👦 to the coast 🏖️, § km to go 🚗💨",
)


def passages(source: Sequence[str], seed: int) -> Iterator[str]:
    """Endless. Each is used once before any repeats, so that short and long texts have one mix."""
    chance = random.Random(seed)
    while True:
        for passage in chance.sample(source, len(source)):
            gap = "\n\n" if passage in CODE else chance.choice((" ", " ", " ", "\n", "\n\n"))
            yield re.sub("§", lambda _: str(chance.randrange(2, 500)), passage) + gap
