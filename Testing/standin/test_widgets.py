import pytest


@pytest.fixture
def selector(desktop):
    import slicer

    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = ["vtkMRMLScalarVolumeNode"]
    assert not selector.enabled
    selector.setMRMLScene(desktop.scene)
    selector.show()
    return selector


def listed(selector):
    return [selector.nodeFromIndex(index).GetName() for index in range(selector.nodeCount())]


def test_a_selector_filters_by_type_visibility_and_attribute(desktop, selector):
    add = desktop.scene.AddNewNodeByClass
    image = add("vtkMRMLScalarVolumeNode", "image")
    add("vtkMRMLLabelMapVolumeNode", "labels")
    add("vtkMRMLModelNode", "model")
    add("vtkMRMLScalarVolumeNode", "hidden").HideFromEditorsOn()
    assert listed(selector) == ["image", "labels"]
    selector.showChildNodeTypes = False
    assert listed(selector) == ["image"]
    selector.addAttribute("vtkMRMLScalarVolumeNode", "Role", "live")
    assert listed(selector) == []
    image.SetAttribute("Role", "live")
    assert listed(selector) == ["image"]


def test_a_selector_takes_the_first_node_and_then_a_neighbour_of_a_removed_one(desktop, selector):
    nodes, truths = [], []
    selector.currentNodeChanged.connect(nodes.append)
    selector.connect("currentNodeChanged(bool)", truths.append)
    first, second = (desktop.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode") for _ in range(2))
    first.SetName("renamed")
    desktop.scene.RemoveNode(first)
    desktop.close_scene()
    assert (nodes, truths) == ([first, second, None], [True, True, False])


def test_a_selector_that_allows_none_waits_for_a_choice(desktop, selector):
    selector.noneEnabled, selector.baseName = True, "Plan"
    volume = desktop.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    assert selector.currentNode() is None
    desktop.fill_in(selector, volume)
    assert selector.currentNodeID == volume.GetID()
    assert selector.addNode() is selector.currentNode()
    assert selector.currentNode().GetName() == "Plan"
    with pytest.raises(AssertionError, match="not on offer"):
        desktop.fill_in(selector, desktop.scene.AddNewNodeByClass("vtkMRMLModelNode"))


def test_a_section_remembers_what_was_shown_and_hidden_while_it_was_collapsed(desktop):
    import ctk
    import qt

    section = ctk.ctkCollapsibleButton()
    labels = kept, hidden, shown = qt.QLabel("kept"), qt.QLabel("hidden"), qt.QLabel("shown")
    layout = qt.QVBoxLayout(section)
    for label in labels:
        layout.addWidget(label)
    shown.hide()
    section.show()
    desktop.click(section)
    hidden.visible, shown.visible = False, True
    assert section.collapsed
    assert not any(label.visible for label in labels)
    desktop.click(section)
    assert (kept.visible, hidden.visible, shown.visible) == (True, False, True)


def test_a_user_fills_in_fields_within_their_limits(desktop, tmp_path):
    import ctk
    import qt

    number, path, choice, line = ctk.ctkDoubleSpinBox(), ctk.ctkPathLineEdit(), qt.QComboBox(), qt.QLineEdit("old")
    choice.addItems(["Liver", "Prostate"])
    heard = []
    for widget, signal, value in [
        (number, "valueChanged(double)", 2.5),
        (path, "currentPathChanged(QString)", tmp_path / "é"),
        (choice, "activated(int)", "Prostate"),
        (line, "textEdited(QString)", "new"),
    ]:
        widget.show()
        widget.connect(signal, heard.append)
        desktop.fill_in(widget, value)
    assert heard == [2.5, str(tmp_path / "é"), 1, "new"]
    with pytest.raises(AssertionError, match="outside"):
        desktop.fill_in(number, 100)
