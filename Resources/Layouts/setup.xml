<layout type="vertical" split="true">
  <item splitSize="640">
    <view class="vtkMRMLSliceNode" singletontag="BiometricNavMMode">
      <property name="viewlabel" action="default">M-mode</property>
      <property name="viewgroup" action="default">7101</property>
      <property name="viewcolor" action="default">#9FB4C7</property>
      <property name="orientation" action="default">Axial</property>
    </view>
  </item>
  <item splitSize="360">
    <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavEcho">
      <property name="viewlabel" action="default">Echo</property>
    </view>
  </item>
</layout>
