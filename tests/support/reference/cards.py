"""Card fit for Volcano's vGPU and HAMi, by trying everything, on plain dictionaries."""

from itertools import combinations, product


def fits(cards, held, containers):
    """`cards` and `held` are by ID: a card's totals, and its (memory, cores) entries. A container is its request."""
    choices = (combinations(cards, each["count"]) for each in containers)
    return any(_works(cards, held, containers, choice) for choice in product(*choices))


def memory_of(container, card):
    return container["memory"] or max(1, card["memory"] * (container["percent"] or 100) // 100)


def _works(cards, held, containers, choice):
    held = {name: list(held.get(name, ())) for name in cards}
    for container, names in zip(containers, choice, strict=True):
        for name in names:
            card, users = cards[name], held[name]
            memory, cores = memory_of(container, card), container["cores"]
            free_cores = 100 - sum(entry[1] for entry in users)
            if (
                not card["healthy"]
                or container.get("model", "") not in card["model"]
                or len(users) >= card["slots"]
                or sum(entry[0] for entry in users) + memory > card["memory"]
                or free_cores < max(cores, 1)
                or (cores == 100 and users)
            ):
                return False
            users.append((memory, cores))
    return True
