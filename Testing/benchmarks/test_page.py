from BiometricNavLib.benchmarks.figures import Figure, with_section

PAGE = "# Figures\n\n## `search`\n\nOld.\n\n## Data\n\nCredits.\n"


def test_a_part_replaces_only_its_own_section():
    page = with_section(PAGE, "search", r"A \1 method.", [Figure("Echo", 30.04, 1623.2, "us", peer="published")])
    assert page.startswith("# Figures\n\n## `search`\n\nA \\1 method.\n\n| Figure | BiometricNav | Thesis or peer ")
    assert page.endswith("| Echo   | 30 us        | 1,623 us (published) |\n\n## Data\n\nCredits.\n")


def test_a_new_part_goes_last_and_shows_a_missed_target():
    page = with_section(PAGE, "cine", "Method.", [Figure("Rank", 0.99987, None, "", "0.9999", False)])
    assert page.startswith(PAGE)
    assert page.endswith("| Rank   | 0.99987      | 0.9999 | NO  |\n")
